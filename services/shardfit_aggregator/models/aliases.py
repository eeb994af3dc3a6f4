"""Names that point at models, each with its earlier targets. The caller makes one change at a time."""

import asyncio
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from itertools import dropwhile

from shardfit.errors import ConflictError, InvalidInputError, NotFoundError, TooLargeError, quoted
from shardfit.messages.models import Alias, Target
from shardfit_service.storage.documents import Records

_MAX_ALIASES = 10_000
_KEPT_TARGETS = 100


class Aliases:
    def __init__(self, records: Records, models: Container[str]) -> None:
        """`models` are the ids of those that exist. A stored alias may still list deleted ones as earlier targets."""
        self._records = records
        self._aliases: dict[str, Alias] = {}
        self._names_by_model: dict[str, set[str]] = {}  # of the aliases that point at it, or once did
        for alias in records.all("aliases", Alias):
            alias.earlier = [target for target in alias.earlier if target.model in models]
            self._show(alias)

    def all(self) -> Iterator[Alias]:
        """Yield the aliases, newest first."""
        return reversed(self._aliases.values())

    def find(self, name: str) -> Alias:
        if name not in self._aliases:
            raise NotFoundError(f"no such alias as {quoted(name)}")
        return self._aliases[name]

    def resolve(self, name: str) -> str:
        """Return the id of the model that an alias points at. Any other name is returned as it is."""
        return self._aliases[name].model if name in self._aliases else name

    def pointing_at(self, model: str) -> list[str]:
        return sorted(name for name in self._names_by_model.get(model, ()) if self._aliases[name].model == model)

    def remembers(self, model: str) -> bool:
        """Return whether an alias points at the model, or could be rolled back to it."""
        return bool(self._names_by_model.get(model))

    async def point(self, name: str, model: str) -> Alias:
        """Create the alias or move it to this model, remembering its present target."""
        if name.startswith(("model-", "job-", "data-")):
            raise InvalidInputError(f"alias {quoted(name)}: only ids begin with 'model-', 'job-' or 'data-'")
        earlier = []
        present = self._aliases.get(name)
        if present:
            if present.model == model:
                return present
            earlier = [Target(model=present.model, since=present.since), *present.earlier][:_KEPT_TARGETS]
        elif len(self._aliases) >= _MAX_ALIASES:
            raise TooLargeError(f"an aggregator holds at most {_MAX_ALIASES:,} aliases: delete one")
        return await self._save(Alias(name=name, model=model, since=datetime.now(UTC), earlier=earlier))

    async def roll_back(self, name: str) -> Alias:
        """Point the alias at its latest earlier target that is another model."""
        alias = self.find(name)
        earlier = list(dropwhile(lambda target: target.model == alias.model, alias.earlier))
        if not earlier:
            raise ConflictError(f"alias {quoted(name)} has no earlier model to go back to")
        return await self._save(Alias(name=name, model=earlier[0].model, since=datetime.now(UTC), earlier=earlier[1:]))

    def forget(self, model: str) -> None:
        """Remove a deleted model from every alias's earlier targets. Nothing is written, so the disk may be full."""
        for name in self._names_by_model.pop(model, ()):
            alias = self._aliases[name]
            earlier = [target for target in alias.earlier if target.model != model]
            self._aliases[name] = alias.model_copy(update={"earlier": earlier})

    async def delete(self, name: str) -> None:
        await asyncio.to_thread(self._records.delete, "aliases", self.find(name).name)
        self._unlist(self._aliases.pop(name))

    async def _save(self, alias: Alias) -> Alias:
        """Write the alias and then show it, so that no call sees what a crash could take back."""
        await asyncio.to_thread(self._records.put, [("aliases", alias.name, alias)])
        self._show(alias)
        return alias

    def _show(self, alias: Alias) -> None:
        if alias.name in self._aliases:
            self._unlist(self._aliases[alias.name])
        self._aliases[alias.name] = alias
        for target in (alias, *alias.earlier):
            self._names_by_model.setdefault(target.model, set()).add(alias.name)

    def _unlist(self, alias: Alias) -> None:
        for target in (alias, *alias.earlier):
            self._names_by_model[target.model].discard(alias.name)
