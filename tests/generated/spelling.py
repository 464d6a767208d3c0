"""Changes how a statement is written, but not what it means: comments, spacing and case."""

import re

# Strings, quoted names and hints come first, so that nothing inside them is taken for a word or a space.
TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]*`|/\*\+.*?\*/|(?P<word>[A-Za-z_]\w*)|(?P<space> )""")
SPACES = ["  ", "\n", "\t", "\n    ", " \n\n"]
COMMENTS = [
    "-- note {}",
    "-- note {}: it's `odd; /* and open",
    "--note {} ключ",
    "/* note {} */",
    "/* note {}: SELECT 'a' FROM \"b -- c */",
    "/* note {} /* nested */ too */",
    "/** note {}\n * on two lines */",
]


def respell(draft, sql):
    """Returns the respelled statement, and the comments that were put in it."""
    spacing, recasing = (draft.choice([0, 0, 0.1, 0.4]) for _ in range(2))
    if " NATURAL " in sql:
        recasing = 0  # On Spark 3.5, the case of a name decides whether a NATURAL join uses it.
    commenting = draft.choice([0, 0, 2 / sql.count(" ")])
    comments = []

    def comment():
        comments.append(draft.choice(COMMENTS).format(chr(ord("A") + len(comments))))
        return comments[-1] + ("\n" if comments[-1].startswith("--") else " ")

    def token(found):
        if found["word"] and draft.flip(recasing):
            return draft.choice([str.lower, str.lower, str.upper, str.capitalize])(found[0])
        if found["space"] and draft.flip(commenting):
            return " " + comment()
        if found["space"] and draft.flip(spacing):
            return "" if sql[found.start() - 1] == "," else draft.choice(SPACES)
        return found[0]

    text = TOKEN.sub(token, sql)
    if commenting and draft.flip(0.3):
        text = comment() + text
    if commenting and draft.flip(0.2):
        text += " " + comment().rstrip()
    elif draft.flip(0.1):
        text += ";"
    return text, comments
