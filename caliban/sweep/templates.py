"""A template is what a new job takes from an earlier one, for `--like` and `--from`.

A job's command line is the template's own arguments, then the parameters in order of their names,
then those of `--pick`, and last the arguments that the user has now typed after `--`.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from caliban.config.documents.bare import Bare
from caliban.sweep import arguments, styles
from caliban.sweep.cells import Cell, Passing, Point
from caliban.sweep.inputs import NO_INPUTS, FileValue, Inputs, pick_placeholder


class Template(NamedTuple):
    script_args: Sequence[str] = ()
    cells: Sequence[Cell] = ()
    inputs: Inputs = NO_INPUTS  # Only its lineage counts. The cells have the rest.

    @classmethod
    def of(cls, point: Point) -> "Template":
        """Take an earlier job apart. Each parameter will be passed just as it was then."""
        inputs = point.inputs
        words = _words_by_key(point)
        cells = [
            Cell(
                name=name,
                value=param,
                param=param,
                spelling=point.spelling.get(name),
                args=words.get(name, []),
                variable=inputs.variables.get(name),
                file_value=inputs.file_values.get(name),
            )
            for name, param in point.params.items()
        ]
        lineage = Inputs(parent=inputs.parent, picks=inputs.picks)
        return cls([str(word) for word in point.script_args], cells, lineage)

    def passed_by(self, passing: Passing) -> "Template":
        """The same values, passed in another way."""
        cells = []
        for cell in self.cells:
            value = cell.param if cell.spelling is None else Bare(cell.spelling)
            value = cell.param if isinstance(cell.param, list) else value
            cells.append(passing.cell(cell.name, value, cell.param))
        return self._replace(cells=cells)

    def without(self, names: Collection[str]) -> "Template":
        """Leave out the parameters and the arguments that have these names."""
        dropped = set(map(arguments.canonical, names))
        return self._filtered(lambda name: name is None or arguments.canonical(name) not in dropped)

    def only(self, names: Collection[str]) -> "Template":
        """Keep just the parameters and the arguments that have these names."""
        return self._filtered(lambda name: name in names)

    def after(self, args: Sequence[str]) -> "Template":
        """Put these arguments first, in place of any that have the same names.

        That is their place for another script, since they may name it, as in `uv run eval.py`.
        """
        kept = self.without([each.name for each in arguments.group(args) if each.name])
        return kept._replace(script_args=[*args, *kept.script_args])

    def _filtered(self, is_kept: Callable[[str | None], bool]) -> "Template":
        kept = (each for each in arguments.group(self.script_args) if is_kept(each.name))
        picks = {key: path for key, path in self.inputs.picks.items() if is_kept(key)}
        return Template(
            script_args=[word for argument in kept for word in argument.words],
            cells=[cell for cell in self.cells if is_kept(cell.name)],
            inputs=self.inputs._replace(picks=picks),
        )

    def point(self, cells: Mapping[str, Cell], new_args: Sequence[str], passing: Passing) -> Point:
        """A job like the earlier one. `cells` and `new_args` replace what has the same names."""
        named = [each.name for each in arguments.group(new_args) if each.name]
        kept = self.without([*cells, *named])
        all_cells = {cell.name: cell for cell in kept.cells} | dict(cells)
        point = Point.of(all_cells, list(kept.script_args))
        args, variables = list(point.args), dict(point.inputs.variables)
        for key, path in kept.inputs.picks.items():
            picked = passing.for_picks().cell(key, path or pick_placeholder(key), param=path)
            args += picked.args
            if picked.variable is not None:
                variables[key] = picked.variable
        return point._replace(
            args=[*args, *new_args],
            script_args=[*kept.script_args, *new_args],
            inputs=kept.inputs._replace(variables=variables, file_values=point.inputs.file_values),
        )

    def to_json(self) -> list[Any]:
        cells = [cell._replace(value=cell.param) for cell in self.cells]
        return [list(self.script_args), cells, self.inputs.to_json()]

    @classmethod
    def from_json(cls, stored: Sequence[Any]) -> "Template":
        script_args, stored_cells, inputs = stored
        cells = [Cell(*cell) for cell in stored_cells]
        cells = [c._replace(file_value=c.file_value and FileValue(*c.file_value)) for c in cells]
        return cls(script_args, cells, Inputs.from_json(inputs))


def picked_words(picks: Mapping[str, str | None], style: str | None) -> dict[str, str]:
    """For each word that holds the placeholder of a pick, the word with the path in its place."""
    words = {}
    for key, path in picks.items():
        if path is None:
            continue
        passing = Passing(style or "flag")
        before, after = (passing.cell(key, each, each) for each in (pick_placeholder(key), path))
        if before.variable and after.variable:
            words[before.variable] = after.variable
        else:
            words[before.args[-1]] = after.args[-1]
    return words


def style_of(point: Point) -> str | None:
    """The `--arg_style` that a job's arguments show, for a launch that did not store its own."""
    found = None
    for name, words in _words_by_key(point).items():
        if words[0].startswith(f"{styles.flag_name(name)}="):
            return "equals"
        if words[0].startswith(f"{name}="):
            return "hydra"
        if isinstance(point.params.get(name), bool) and len(words) > 1:
            return "value"
        found = "flag"
    return found


def _words_by_key(point: Point) -> dict[str, list[str]]:
    """The words that pass each parameter and each pick. Some, such as false, may have none."""
    words = _generated_words(point)
    starts = {}
    position = 0
    for name in [*sorted(point.params), *point.inputs.picks]:
        flag = styles.flag_name(name)
        for index in range(position, len(words)):
            if words[index] == flag or words[index].startswith((f"{flag}=", f"{name}=")):
                starts[name] = index
                # The word after a flag is its value, whatever that looks like.
                has_value = words[index] == flag and point.params.get(name) is not True
                position = index + 2 if has_value else index + 1
                break
    ends = [*starts.values(), len(words)][1:]
    return {name: words[starts[name] : end] for name, end in zip(starts, ends, strict=True)}


def _generated_words(point: Point) -> list[str]:
    """The arguments that the user did not type. The typed ones are before and after them."""
    typed = [str(word) for word in point.script_args]
    generated_count = len(point.args) - len(typed)
    for before in range(len(typed), 0, -1):
        if [*point.args[:before], *point.args[before + generated_count :]] == typed:
            return point.args[before : before + generated_count]
    return point.args[:generated_count]
