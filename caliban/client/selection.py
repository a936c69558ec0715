"""Turns the ids, selectors, groups and conditions that a user gave into a selection of jobs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from caliban.client import selectors
from caliban.client.job_views import no_such_job
from caliban.client.selectors import All, Best, Id, IdRange, Last, Tagged
from caliban.client.session import Session
from caliban.client.values import JobQuery, NotYourJobError
from caliban.config import home
from caliban.errors import UsageError, suggest
from caliban.store import labels, queries
from caliban.store.history import Connection
from caliban.store.records import Selection
from caliban.sync import reconcile
from caliban.text import phrases
from caliban.text.terminal_codes import printable

if TYPE_CHECKING:
    from caliban.client.results import Results

_MAX_IDS_LISTED = 10


class Resolver:
    """Answers one query. It gives notice of which jobs each selector chose, and why.

    With `to_change`, the jobs must be the query's user's, and `GROUP/all` includes the attempts
    that later ones supersede. Without `ask`, jobs are judged by what the history holds now.
    """

    def __init__(self, session: Session, query: JobQuery, *, to_change: bool, ask: bool) -> None:
        self._session = session
        self._history = session.history
        self._query = query
        self._owner = None if query.all_users else query.user or home.user()
        self._to_change = to_change
        self._ask = ask

    def named(self) -> Selection:
        """The jobs that the query names, before its conditions. If it names none, all."""
        query = self._query
        if query.xgroups and query.ids and not query.selectors:
            raise UsageError("Give job ids or --xgroup, not both.")
        if not query.ids and not query.selectors:
            return self._groups(query.xgroups) if query.xgroups else Selection(user=self._owner)
        selection = Selection(ids=sorted(self.ids_in_order()))
        if self._to_change:
            with self._history.read() as connection:
                other_users = queries.users_of(connection, selection) - {self._owner}
            if other_users:
                raise NotYourJobError(min(other_users))
        return selection

    def ids_in_order(self) -> list[int]:
        """The jobs that the ids and the selectors stand for, each once. The best come first."""
        ids = list(self._query.ids)
        missing = self._missing(ids)
        if missing:
            self._find_added_jobs(Selection(user=self._owner), range(missing[0], missing[-1] + 1))
            missing = self._missing(missing)
        if missing:
            raise no_such_job(missing[0])
        selected = [job_id for word in self._query.selectors for job_id in self._ids_of(word)]
        return list(dict.fromkeys([*selected, *ids]))

    def filtered_in_order(self) -> list[int]:
        """Those of `ids_in_order` that meet the query's conditions."""
        ids = self.ids_in_order()
        kept = set(self.filtered(Selection(ids=ids)).ids or ())
        return [job_id for job_id in ids if job_id in kept]

    def filtered(self, selection: Selection) -> Selection:
        """Those of the jobs that meet the query's conditions."""
        if not self._query.where:
            return selection
        results = self._results(selection)
        matching = results.matching(selection, self._query.where)
        return selection.within(matching) if selection.ids is None else Selection(ids=matching)

    def _ids_of(self, word: str) -> list[int]:
        selector = selectors.parse(word)
        if isinstance(selector, Id):
            return [selector.id]
        if isinstance(selector, Best):
            ids, why = self._best(word, selector)
        else:
            self._find_added_jobs_for(selector)
            with self._history.read() as connection:
                ids, why = self._look_up(connection, selector)
        if not ids:
            raise UsageError(f"{word} matches nothing: there are no {why}.")
        chosen = phrases.job_ids(ids, _MAX_IDS_LISTED)
        self._session.explain(printable(f"{word} is {chosen}: the {why}."))
        return ids

    def _missing(self, ids: Sequence[int]) -> list[int]:
        with self._history.read() as connection:
            return sorted(set(ids).difference(queries.job_ids(connection, Selection(ids=ids))))

    def _find_added_jobs_for(self, selector: IdRange | Last | All | Tagged) -> None:
        all_jobs = Selection(user=self._owner)
        if isinstance(selector, IdRange):
            self._find_added_jobs(all_jobs, range(selector.first, selector.last + 1))
        elif isinstance(selector, Tagged) and not selector.xgroup and not self._query.xgroups:
            self._find_added_jobs(all_jobs)
        else:
            with self._history.read() as connection:
                scope, _ = self._scope(connection, selector.xgroup)
            self._find_added_jobs(scope)

    def _find_added_jobs(self, scope: Selection, ids: range | None = None) -> None:
        """A host adds retries and trials by itself, and the query may mean one that is new."""
        if not self._ask:
            return
        problems = reconcile.find_jobs_added_on_hosts(self._session.launches, scope, ids)
        for name, problem in problems.items():
            self._session.notify(
                f"Could not ask {name}, which may have jobs that are not known here yet: {problem}"
            )

    def _look_up(
        self, connection: Connection, selector: IdRange | Last | All | Tagged
    ) -> tuple[list[int], str]:
        """The ids, and a description of them that can follow "the" or "no"."""
        if isinstance(selector, IdRange):
            ids = queries.ids_between(connection, selector.first, selector.last)
            return ids, "jobs with ids in that range"
        if isinstance(selector, Tagged):
            return self._tagged(connection, selector)
        scope, name = self._scope(connection, selector.xgroup)
        if isinstance(selector, Last):
            return queries.job_ids(connection, scope, last=1), f"newest of the jobs in {name}"
        attempts = scope if self._to_change else scope.newest()
        return queries.job_ids(connection, attempts), f"jobs in {name}"

    def _tagged(self, connection: Connection, selector: Tagged) -> tuple[list[int], str]:
        scope, why = Selection(user=self._owner), "jobs with that tag"
        if selector.xgroup or self._query.xgroups:
            scope, name = self._scope(connection, selector.xgroup)
            why += f" in {name}"
        ids = labels.tagged_ids(connection, scope, selector.tag)
        if not ids:
            advice = suggest(
                selector.tag, labels.tag_names(connection, self._owner or home.user()), "tag:"
            )
            raise UsageError(f"tag:{selector.tag} matches nothing: there are no {why}.{advice}")
        return ids, why

    def _best(self, word: str, selector: Best) -> tuple[list[int], str]:
        with self._history.read() as connection:
            scope, name = self._scope(connection, selector.xgroup)
        winners = self._results(scope).winners(scope, selector.count, self._query.where)
        if winners.problem:
            raise UsageError(f"{word} is not known in {name}. {winners.problem}")
        for warning in winners.warnings:
            self._session.notify(warning)
        return winners.ids, f"top of {name} by {winners.basis}"

    def _scope(self, connection: Connection, xgroup: str | None) -> tuple[Selection, str]:
        """Where a selector looks, with its name: its own group, those of `-g`, or the latest."""
        names = [xgroup] if xgroup else self._query.xgroups
        if names:
            return self._groups(names), " and ".join(names)
        latest = latest_group(connection, Selection(user=self._owner))
        if not latest.xgroups:
            raise UsageError("There are no jobs yet. Start some with: caliban run SCRIPT")
        return latest, queries.xgroup_name(connection, latest.xgroups[0])

    def _groups(self, names: Sequence[str]) -> Selection:
        with self._history.read() as connection:
            ids = {id_ for name in names for id_ in _xgroup_ids(connection, self._owner, name)}
        return Selection(xgroups=sorted(ids))

    def _results(self, selection: Selection) -> "Results":
        """With the states and the metrics of these jobs brought up to date."""
        from caliban.client.results import Results

        results = Results(self._session)
        if self._ask:
            results.refresh(selection)
        return results


def latest_group(connection: Connection, selection: Selection) -> Selection:
    """The group of the newest of these jobs."""
    latest = Selection(ids=queries.job_ids(connection, selection, last=1))
    return Selection(xgroups=queries.xgroup_ids_of(connection, latest))


def current_launches(connection: Connection, selection: Selection) -> Selection:
    """The launches that are under way, and the latest one even if it has ended.

    The latest is included so that a launch which failed quickly is not taken for a success.
    """
    latest = Selection(ids=queries.job_ids(connection, selection, last=1))
    records = [
        *queries.unfinished_launches(connection, selection),
        *queries.launches_of(connection, latest),
    ]
    return Selection(launches=sorted({record.id for record in records}))


def newest_attempts(connection: Connection, selection: Selection) -> Selection:
    """Replace each job that was named by its id with the newest attempt at it."""
    if selection.ids is None:
        return selection
    newest = {queries.newest_attempt(connection, job_id) for job_id in selection.ids}
    return Selection(ids=sorted(newest))


def _xgroup_ids(connection: Connection, owner: str | None, name: str) -> list[int]:
    """An `owner` of None stands for everyone."""
    ids = queries.xgroup_ids(connection, owner, name)
    if ids:
        return ids
    subjects = {home.user(): "You have no", None: "Nobody has a"}
    subject = subjects.get(owner, f"{owner} has no")
    namesakes = Selection(xgroups=queries.xgroup_ids(connection, None, name))
    others = sorted(queries.users_of(connection, namesakes))
    if others:
        advice = printable(f" For that of {others[0]}, add --user {phrases.shell(others[:1])}")
    else:
        advice = suggest(name, queries.xgroup_names(connection, owner))
    raise UsageError(f"{subject} group {name!r}.{advice or ' caliban status lists them.'}")
