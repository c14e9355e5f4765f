"""Seeded mutations of any ONNX graph. They know nothing of the model, and many are harmless."""

import onnx

from voxport.graph import Graph, find_live_nodes, graphs_in

SCALE_FACTORS = (0.5, 0.9, 0.99, 0.999, 1.01, 1.1, 2.0)


def mutate(original, random):
    """Return a mutated copy and a description. It may be invalid, so that it does not run."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    mutation = MUTATIONS[random.integers(len(MUTATIONS))]
    return model, mutation(model, random)


def choose_node(model, random, min_input_count=1):
    nodes = [node for node in find_live_nodes(model.graph) if len(node.input) >= min_input_count]
    return nodes[random.integers(len(nodes))]


def replace_output(model, node, random, build_replacement):
    """`build_replacement` gets a graph and one of the node's outputs. Returns its name."""
    output_index = random.choice([index for index, name in enumerate(node.output) if name])
    name, g = node.output[output_index], Graph(prefix="mutation.")
    node.output[output_index] = f"{name}.original"
    g.rename(build_replacement(g, node.output[output_index]), name)
    graph = next(graph for graph in graphs_in(model.graph) if node in graph.node)
    position = [*graph.node].index(node) + 1
    for offset, new_node in enumerate(g.nodes):
        graph.node.insert(position + offset, new_node)
    graph.initializer.extend(g.constants.values())
    return name


def drop_node(model, random):
    node = choose_node(model, random)
    name = replace_output(model, node, random, lambda g, _: g.op("Identity", node.input[0]))
    return f"drop {node.op_type} {name}"


def swap_inputs(model, random):
    node = choose_node(model, random, min_input_count=2)
    first, second = random.choice(len(node.input), 2, replace=False)
    node.input[first], node.input[second] = node.input[second], node.input[first]
    return f"swap inputs {first} and {second} of {node.op_type} {node.output[0]}"


def rescale_output(model, random):
    node, factor = choose_node(model, random), random.choice(SCALE_FACTORS)
    name = replace_output(model, node, random, lambda g, x: g.op("Mul", x, factor))
    return f"multiply {name} by {factor}"


def zero_output(model, random):
    node = choose_node(model, random)
    return f"zero {replace_output(model, node, random, lambda g, x: g.op('Mul', x, 0.0))}"


def mix_along_axis(model, random):
    axis = int(random.integers(3))
    opset = max(entry.version for entry in model.opset_import if not entry.domain)

    def mix_with_mean(g, x):
        mean = g.op("ReduceMean", x, [axis]) if opset >= 18 else g.op("ReduceMean", x, axes=[axis])
        return g.op("Mul", g.op("Add", x, mean), 0.5)

    name = replace_output(model, choose_node(model, random), random, mix_with_mean)
    return f"mix {name} along axis {axis}"


def change_metadata(model, random):
    entries = [entry for entry in model.metadata_props if entry.value.isdecimal()]
    if not entries:
        return rescale_output(model, random)
    entry = entries[random.integers(len(entries))]
    value = int(entry.value)
    entry.value = str(random.choice([value + 1, value * 2 + (not value), value // 2]))
    return f"set {entry.key}={entry.value}"


MUTATIONS = (drop_node, swap_inputs, rescale_output, zero_output, mix_along_axis, change_metadata)
