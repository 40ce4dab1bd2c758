"""Generated scenes whose common variable is known.

Each scene of views returns ``(views, x)``: aligned views and the common variable, an angle in turns.
The scenes in ``dynamics``, ``landscapes`` and ``seasons`` are changing data.
"""

from sparse_ad.datasets.cameras import two_cameras
from sparse_ad.datasets.dynamics import double_gyre, evolving_barbell, standard_map
from sparse_ad.datasets.landscapes import two_sensors
from sparse_ad.datasets.manifolds import closed_curve, loops, tori, twisted_tori
from sparse_ad.datasets.score import circle_r2
from sparse_ad.datasets.seasons import seasonal_landscape

__all__ = [
    "circle_r2",
    "closed_curve",
    "double_gyre",
    "evolving_barbell",
    "loops",
    "seasonal_landscape",
    "standard_map",
    "tori",
    "twisted_tori",
    "two_cameras",
    "two_sensors",
]
