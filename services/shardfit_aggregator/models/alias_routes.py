"""The routes under `/v1/aliases`."""

from fastapi import Response

from shardfit.messages.common import ModelName, Page
from shardfit.messages.models import Alias, AliasRequest
from shardfit_aggregator.models.routes import AllModels
from shardfit_service.http.routing import Paging, make_router

router = make_router("/v1/aliases", "aliases")


@router.put("/{name}")
async def point_alias(models: AllModels, name: ModelName, target: AliasRequest) -> Alias:
    """Create an alias, or move it to another model.

    Each call that uses the alias is answered wholly by the earlier model or by the new one, and always by the new one
    once this request has been answered.
    """
    return await models.point(name, target.model)


@router.get("", response_model=Page[Alias])
async def list_aliases(models: AllModels, paging: Paging) -> Response:
    """List the aliases, newest first."""
    return await paging.respond(models.aliases.all())


@router.get("/{name}")
async def get_alias(models: AllModels, name: str) -> Alias:
    return models.aliases.find(name)


@router.post("/{name}/rollback")
async def roll_back_alias(models: AllModels, name: str) -> Alias:
    """Point an alias at its latest earlier target. Each call goes one further back."""
    return await models.roll_back(name)


@router.delete("/{name}", status_code=204)
async def delete_alias(models: AllModels, name: str) -> None:
    """Delete an alias. Its models stay."""
    await models.delete_alias(name)
