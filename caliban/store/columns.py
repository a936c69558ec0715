"""Column types."""

from datetime import datetime, timezone
from functools import lru_cache
from typing import Any

from sqlalchemy import DateTime, Dialect, String, TypeDecorator

from caliban.states import Platform


class Moment(TypeDecorator[datetime]):
    """Stored in UTC. Read as local time with no zone, which is what Caliban's users compare to."""

    impl = DateTime
    cache_ok = True

    def bind_processor(self, dialect: Dialect) -> Any:
        convert = super().bind_processor(dialect)
        return convert and lru_cache(maxsize=4)(convert)  # A sweep's rows all have one moment.

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(timezone.utc).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and datetime.fromtimestamp(value.replace(tzinfo=timezone.utc).timestamp())


class PlatformName(TypeDecorator[str]):
    """Text, so that a plug-in needs no migration. Built-in names are read as `Platform`."""

    impl = String
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and str(value).upper()

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and Platform.__members__.get(value, value)
