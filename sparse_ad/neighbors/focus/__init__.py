"""The learned metric: each view's distances are weighted towards what the other views see too.

This is our addition to the paper. A step keeps the common variable only if neighbours are nearer in it than
random pairs are, and among more than a few private variables they are not, at any sample size.
"""
