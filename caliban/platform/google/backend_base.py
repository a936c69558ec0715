"""What the three backends on Google Cloud share."""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from caliban.image import options as image_options
from caliban.image.engine import Engine
from caliban.platform.api import Context

if TYPE_CHECKING:
    from caliban.platform.google.account import Account

_GOOGLES_REGISTRIES = re.compile(r"([a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io)/")


class OnGoogle:
    context: Context

    @cached_property
    def account(self) -> "Account":
        from caliban.platform.google.account import Account

        given, environ = self.context.options, self.context.environ
        return Account(given["cloud_key"] or environ.get(image_options.CLOUD_KEY.variable), environ)

    def registry_in(self, region: str, engine: Engine) -> str:
        from caliban.platform.google import artifacts

        given = self.context.options
        if not given["registry"]:
            project = self.account.project(given["project_id"])
            return artifacts.ready_registry(
                self.account, project, region, engine, self.context.notify
            )
        if _GOOGLES_REGISTRIES.match(given["registry"]):  # No other may be shown the token.
            artifacts.log_in(self.account, engine, given["registry"])
        return str(given["registry"])
