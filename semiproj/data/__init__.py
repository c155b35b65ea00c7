"""From the user's frame and formula to validated arrays. No lower layer sees a frame."""
