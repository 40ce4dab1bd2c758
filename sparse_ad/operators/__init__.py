"""Products of walks, applied without ever being formed."""

from sparse_ad.operators.products import (
    AlternatingOperator,
    Chain,
    ChainOperator,
    DiffusionOperator,
    ExtensionTerms,
    Operator,
    PairsOperator,
    alternating_operator,
    rounds_for,
    views_in_turn,
)

__all__ = [
    "AlternatingOperator",
    "Chain",
    "ChainOperator",
    "DiffusionOperator",
    "ExtensionTerms",
    "Operator",
    "PairsOperator",
    "alternating_operator",
    "rounds_for",
    "views_in_turn",
]
