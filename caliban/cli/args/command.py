"""What the parser and the help know about one command."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from caliban.config.options import Option, Section

_SECTION_ORDER = [title for name, title in vars(Section).items() if name.isupper()]


class Command(NamedTuple):
    name: str
    summary: str
    operands: str = ""  # As the usage line shows them.
    options: Sequence[Option] = ()
    # Returns the options that other packages declare. It is called only when they are needed.
    load_options: Callable[[], Sequence[Option]] = tuple
    # The flags that Google's Caliban had on this command. Only these may be shortened.
    shortenable: str = ""
    # The flags that the help lists first, for a command that has many.
    most_used: str = ""
    examples: Sequence[str] = ()
    module: str = ""  # Its module in `cli.commands`, if that is not named after it.

    @property
    def takes_script(self) -> bool:
        return "MODULE" in self.operands

    def all_options(self) -> dict[str, Option]:
        """Its flags, by name."""
        options = (*self.options, *self.load_options())
        return {option.name: option for option in options if option.is_flag}

    def sections(self) -> dict[str, list[Option]]:
        """Its flags under their titles, in the order in which the help shows them."""
        remaining = self.all_options()
        most_used = [remaining.pop(name) for name in self.most_used.split() if name in remaining]
        # In a long help, a flag of the command's own is listed under its subject if it has one.
        own_names = [each.name for each in self.options if not (most_used and each.section)]
        own = [remaining.pop(name) for name in own_names if name in remaining]
        by_subject: dict[str, list[Option]] = {title: [] for title in _SECTION_ORDER}
        for option in remaining.values():
            by_subject.setdefault(option.section, []).append(option)
        if most_used:
            sections = {"Most used": most_used, **by_subject, "Other flags": own}
        else:
            sections = {"Flags": own, **by_subject}
        return {title: options for title, options in sections.items() if options}
