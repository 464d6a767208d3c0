"""Formats the differences that were found, and the counts of outcomes, as text."""

import re
import shlex
from collections import Counter, defaultdict

from .kinds import KINDS

REWRITERS = ["fix", "drop-ins"]
OUTCOMES = {
    "original": ["rows", "empty", "rejected", "raised"],
    "spark": ["equal", "skipped", "different"],
    "fix": ["equal", "unchanged", "declined", "skipped", "different"],
    # The outcome `lenient` means that `run` gave rows where Spark raised an error in ANSI mode.
    "run": ["equal", "refused", "lenient", "skipped", "different"],
    "drop-ins": ["equal", "unchanged", "declined", "skipped", "different"],
    "plugin": ["cured", "declined", "unchanged", "skipped", "different"],
}


def describe(case, front_end, verdict):
    flags = f" {shlex.join(case.fix_flags)}".rstrip() if front_end == "fix" else ""
    subject = case.call if front_end == "drop-ins" else case.text if front_end == "plugin" else case.sql
    return f"== {case.heading}, {front_end}{flags}: {verdict.reason}\n{subject}\n{verdict.detail}\n"


class Tally:
    def __init__(self):
        self.counts = defaultdict(Counter)
        self.reasons = defaultdict(lambda: defaultdict(list))  # The seeds, by front end and outcome, then by reason.
        self.tried, self.rewritten = Counter(), Counter()  # Cases, by the kind's name and the front end.
        self.missed = defaultdict(Counter)  # For each kind, the reasons why its cases were not rewritten.
        self.jobs = defaultdict(Counter)  # The plug-in's outcomes, by each trait of its jobs.

    def add(self, case, front_end, verdict):
        self.counts[front_end][verdict.outcome] += 1
        if verdict.reason:
            self.reasons[front_end, verdict.outcome][_general(verdict.reason)].append(case.seed)
        for trait in case.traits if front_end == "plugin" else []:
            self.jobs[trait][verdict.outcome] += 1
        if case.kind and front_end in REWRITERS and verdict.outcome != "skipped":
            self._add_to_kind(case.kind, front_end, verdict)

    def _add_to_kind(self, kind, front_end, verdict):
        self.tried[kind.name, front_end] += 1
        if verdict.outcome == "equal" and kind.is_shown_by(verdict.messages):
            self.rewritten[kind.name, front_end] += 1
        elif verdict.outcome != "different":
            self.missed[kind.name][_general(verdict.reason or _why_not(verdict.messages))] += 1

    def _by_kind(self):
        lines = [f"{'rewritten and equal':24}" + "".join(f"{name:>10}" for name in REWRITERS)]
        for name in (kind.name for kind in KINDS):
            shares = [f"{self.rewritten[name, rewriter]}/{self.tried[name, rewriter]}" for rewriter in REWRITERS]
            lines.append(f"{name:24}" + "".join(f"{share:>10}" for share in shares))
            lines += [f"{count:6}  {reason}" for reason, count in self.missed[name].most_common(2)]
        return lines

    @property
    def differences(self):
        return sum(counts["different"] for counts in self.counts.values())

    def __str__(self):
        lines = []
        for (front_end, outcome), reasons in sorted(self.reasons.items()):
            lines.append(f"{front_end}, {outcome}:")
            for reason, seeds in sorted(reasons.items(), key=lambda reason_and_seeds: -len(reason_and_seeds[1]))[:10]:
                lines.append(f"{len(seeds):6}  {reason}  (seeds {','.join(map(str, seeds[:4]))})")
        lines += ["", *self._by_kind(), ""] if self.tried else [""]
        lines += [_row(trait, counts, OUTCOMES["plugin"]) for trait, counts in sorted(self.jobs.items())]
        lines += [
            _row(name, self.counts[name], outcomes) for name, outcomes in OUTCOMES.items() if self.counts.get(name)
        ]
        return "\n".join(lines)


def _row(name, counts, outcomes):
    return f"{name:11}" + "".join(f"{counts[outcome]:6} {outcome:10}" for outcome in outcomes).rstrip()


def _why_not(messages):
    declined = re.search(r".*(could not rewrite|not analysed|not rewritten).*", messages)
    left = re.findall(r"as it is: (.*)", messages)
    return declined[0] if declined else left[-1] if left else "another cure, or none"


def _general(reason):
    """Returns a reason without the names and numbers of its case, so that similar reasons are counted together."""
    if error_class := re.search(r"\[[A-Z_]{5,}[A-Z_.0-9]*\]", reason):
        return error_class[0]
    reason = re.sub(r"^.*?(could not rewrite|not analysed)[^:]*: ", "", " ".join(reason.split()))
    return re.sub(r"`[^`]*`|\"[^\"]*\"|(?<!\w)'[^']*'|(?<!status )\b\d+(\.\d+)?", "_", reason)[:110]
