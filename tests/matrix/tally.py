"""Counts the figures of one check: equal to the judge's, declared unknown, or wrong."""

from dataclasses import dataclass, field


@dataclass
class Tally:
    equal: int = 0
    unknown: int = 0
    faults: list[str] = field(default_factory=list)
    # Counts that rest on the compiler, of which a few may be off.
    estimates: int = 0
    off: list[str] = field(default_factory=list)

    def estimate(self, is_right: bool, fault: str) -> None:
        self.estimates += 1
        self.equal += is_right
        self.off += [] if is_right else [fault]

    def expect(self, is_right: bool, fault: str) -> None:
        if is_right:
            self.equal += 1
        else:
            self.faults.append(fault)

    def compare(self, what: str, ours: object, theirs: object) -> None:
        self.expect(ours == theirs, f"{what}: {ours!r}, and the judge has {theirs!r}")

    def declared_unknown(self) -> None:
        """Only for a figure of which rust_perf itself says so, by a null or by its name."""
        self.unknown += 1

    def require(self, least_equal: int, most_unknown_percent: int = 10) -> None:
        """So that a check cannot pass by seeing nothing, or by knowing nothing."""
        if self.equal < least_equal:
            self.faults.append(f"only {self.equal} figures are equal, and {least_equal} must be")
        if self.unknown * 100 > (self.equal + self.unknown) * most_unknown_percent:
            self.faults.append(f"over {most_unknown_percent}% of the figures are unknown")
