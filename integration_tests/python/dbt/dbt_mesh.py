"""A dbt plugin that offers a public model of the project `core`, as dbt-loom and dbt Cloud do.

dbt loads it by its name. It offers the model only to a project that has `models/margins.sql`.
"""

from pathlib import Path

from dbt.plugins.manager import dbt_hook, dbtPlugin
from dbt.plugins.manifest import ModelNodeArgs, PluginNodes


class Mesh(dbtPlugin):  # type: ignore[misc]
    @dbt_hook  # type: ignore[misc, untyped-decorator, unused-ignore]
    def get_nodes(self) -> PluginNodes:
        nodes = PluginNodes()
        if Path("models/margins.sql").exists():
            model = ModelNodeArgs("costs", "core", identifier="costs", schema="core", access="public")
            nodes.add_model(model)
        return nodes


plugins = [Mesh]
