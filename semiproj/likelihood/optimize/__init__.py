"""Climbing.

`likelihood` is what is asked of any likelihood. `newton` climbs one by its `curvature`, and
`solver` adds restrictions and the directions of `separation`. The result is a `fit`.
"""
