"""From the user's frame and formula to validated arrays. Nothing below this package sees a frame."""
