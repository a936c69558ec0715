"""What the three backends for Google Cloud share: credentials, and a registry for images."""

import re
from abc import abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

from caliban.image.logins import Login
from caliban.image.options import CLOUD_KEY
from caliban.platform.api import Context
from caliban.platform.google.options import AccountConfig

if TYPE_CHECKING:
    from caliban.platform.google.account import Account

_GOOGLE_REGISTRY = re.compile(r"[a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io")


class GoogleCloudMixin:
    context: Context
    _repository_host: str | None = None  # Where Google says that the project's repository is.

    @property
    @abstractmethod
    def account_config(self) -> AccountConfig: ...

    @cached_property
    def account(self) -> "Account":
        from caliban.platform.google.account import Account

        environ = self.context.environ
        return Account(self.account_config.cloud_key or environ.get(CLOUD_KEY.variable), environ)

    def prepare_google_registry(self, registry: str | None, region: str) -> str:
        """The prefix to push under. By default, that of the project's repository in the region."""
        from caliban.platform.google import artifacts

        if registry:
            return registry
        project = self.account.project(self.account_config.project_id)
        prefix = artifacts.prepare_repository(self.account, project, region, self.context.notify)
        self._repository_host = prefix.partition("/")[0]
        return prefix

    def registry_login(self, host: str) -> Login | None:
        """A token that is valid now. No registry but Google's may see it."""
        if host == self._repository_host or _GOOGLE_REGISTRY.fullmatch(host):
            return Login("oauth2accesstoken", self.account.token())
        return None
