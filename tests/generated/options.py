"""Chooses the options that steer a rewrite. No option may change a query's rows."""

from dataclasses import dataclass

from .tables import KEYS

JOIN_REMEDIES = ["broadcast", "isolate", "isolate", "salt", "salt"]


@dataclass(frozen=True)
class RewriteOptions:
    remedy: str | None
    hot_keys: list  # Each hot key is a tuple, with a value for each column of the key.
    max_broadcast: str | None

    def keywords(self, as_text):
        """Returns the options as keyword arguments of the drop-ins."""
        keys = [tuple(map(text, key)) if as_text else key for key in self.hot_keys]
        keys = [key if key[1:] else key[0] for key in keys]
        keywords = {"remedy": self.remedy, "hot_keys": keys, "max_broadcast": self.max_broadcast}
        return {name: value for name, value in keywords.items() if value}


def text(value):
    return None if value is None else "NaN" if value != value else str(value)


def choose(draft, remedies, key, hot_keys):
    """Returns random options.

    `key` is one of `draft.keys` or None, and `hot_keys` is the probability that the key's hot values are given.
    """
    remedy = draft.choice(remedies) if remedies and draft.flip(0.5) else None
    values = []
    if key and draft.flip(hot_keys):
        hot, types = key
        others = draft.sample([entry for entry in range(len(KEYS)) if entry != hot], 2)
        entries = draft.choice([[hot], [hot], [hot], [hot, others[0]], [*others, hot], others])
        values = [tuple(KEYS[entry].get(type) for type in types) for entry in entries]
    joins = any(name in JOIN_REMEDIES for name in remedies)
    return RewriteOptions(remedy, values, draft.choice(["1B", "100B", "1KB"]) if joins and draft.flip(0.2) else None)
