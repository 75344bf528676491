"""Edges named by their heads' roles, which can be compared between models; numbers cannot."""

from collections.abc import Mapping


def by_role(source: str, target: str, roles: Mapping[str, str]) -> str:
    """`0.1 → 1.0.k` as `L0 previous token → L1 induction (k)`."""

    def named(node: str) -> str:
        return f"L{node.partition('.')[0]} {roles[node]}" if node in roles else node

    head, _, kind = target.rpartition(".")
    return f"{named(source)} → " + (f"{named(head)} ({kind})" if head else target)
