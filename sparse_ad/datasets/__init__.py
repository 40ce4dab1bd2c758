"""Generated scenes whose common variable is known.

Each scene returns ``(views, x)``: aligned views and the common variable, an angle in turns.
"""

from sparse_ad.datasets.cameras import two_cameras
from sparse_ad.datasets.manifolds import closed_curve, loops, tori, twisted_tori
from sparse_ad.datasets.score import circle_r2

__all__ = ["circle_r2", "closed_curve", "loops", "tori", "twisted_tori", "two_cameras"]
