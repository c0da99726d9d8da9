"""Finds the variables that a source's nodes stand for, with their names and units."""

from dataclasses import dataclass

from asyncua import Client, Node, ua

from monitor.errors import Refusal
from monitor.settings.sources import OpcUaSettings
from monitor.sources.files.limits import MAX_SIGNALS

_MAX_BROWSED_NODES = 10 * MAX_SIGNALS
_ENGINEERING_UNITS_PATH = ua.RelativePath.from_browse_names([ua.QualifiedName("EngineeringUnits")])


@dataclass(frozen=True)
class Variable:
    node_id: ua.NodeId
    device: str
    signal: str
    unit: str

    @property
    def key(self) -> str:
        """The node id as text, which is also the key of the variable's watermark."""
        return str(self.node_id.to_string())


async def find_variables(client: Client, source: OpcUaSettings) -> tuple[list[Variable], list[str]]:
    """Return the variables in `source.nodes` or, with history, below its objects; and notes on missing nodes.

    A variable's device is the object that contains it, named by its browse path below the configured node.
    """
    variables: dict[ua.NodeId, Variable] = {}
    visited: set[ua.NodeId] = set()

    async def browse_object(node: Node, path: list[str], root_name: str) -> None:
        for child in await node.get_children_descriptions():
            # Namespace 0 holds the nodes that the standard defines, such as the server's diagnostics.
            if child.NodeId in visited or child.NodeId.NamespaceIndex == 0 or len(visited) > _MAX_BROWSED_NODES:
                continue
            visited.add(child.NodeId)
            child_node, name = client.get_node(child.NodeId), child.BrowseName.Name
            if child.NodeClass == ua.NodeClass.Object:
                await browse_object(child_node, [*path, name], root_name)
            elif child.NodeClass == ua.NodeClass.Variable and await _has_history(child_node):
                device = "/".join(path) or root_name
                variables[child_node.nodeid] = Variable(child_node.nodeid, device, name, await _read_unit(child_node))

    notes = []
    for node_id in source.nodes:
        try:
            node = client.get_node(await _resolve_node_id(client, node_id))
            name = (await node.read_browse_name()).Name
        except (ua.UaError, ValueError) as error:
            notes.append(f"The server has no node {node_id!r} ({error}). Use an id such as ns=2;s=Line1.")
            continue
        if await node.read_node_class() == ua.NodeClass.Variable:
            parent = await node.get_parent()
            device = (await parent.read_browse_name()).Name if parent else name
            variables[node.nodeid] = Variable(node.nodeid, device, name, await _read_unit(node))
        else:
            await browse_object(node, [], name)
    if notes and not variables:
        raise Refusal(notes[0])
    _check_variables(list(variables.values()))
    return list(variables.values()), notes


async def _resolve_node_id(client: Client, text: str) -> ua.NodeId:
    """Replace the namespace URI in an id such as nsu=urn:plant;s=Line1 with the index that it has now."""
    if not text.startswith("nsu="):
        return ua.NodeId.from_string(text)
    node_id, namespaces = ua.ExpandedNodeId.from_string(text), await client.get_namespace_array()
    if node_id.NamespaceUri not in namespaces:
        raise ValueError(f"its namespaces are {', '.join(namespaces)}")
    return ua.NodeId(node_id.Identifier, namespaces.index(node_id.NamespaceUri))


def _check_variables(variables: list[Variable]) -> None:
    """Refuse no variables, more than `MAX_SIGNALS`, and two variables with the same device and signal name."""
    if not 0 < len(variables) <= MAX_SIGNALS:
        raise Refusal(
            f"The nodes contain {len(variables):,} variables with history, but 1 to {MAX_SIGNALS:,} are required. "
            "Change the setting nodes."
        )
    variables_by_name: dict[tuple[str, str], Variable] = {}
    for variable in variables:
        if (other := variables_by_name.setdefault((variable.device, variable.signal), variable)) is not variable:
            raise Refusal(
                f"{other.key} and {variable.key} are both {variable.signal!r} of {variable.device!r}. "
                "Set nodes to an object that contains both."
            )


async def _has_history(node: Node) -> bool:
    historizing, access = await node.read_attributes([ua.AttributeIds.Historizing, ua.AttributeIds.AccessLevel])
    access_level = (access.Value and access.Value.Value) or 0
    return bool((historizing.Value and historizing.Value.Value) or access_level & ua.AccessLevel.HistoryRead.mask)


async def _read_unit(node: Node) -> str:
    try:
        units = await (await node.get_child(_ENGINEERING_UNITS_PATH)).read_value()
    except ua.UaStatusCodeError:
        return ""
    return (units.DisplayName.Text or "") if isinstance(units, ua.EUInformation) else ""
