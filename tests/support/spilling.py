"""A small model that cannot help spilling in a small memory."""

from support.onnx_graphs import Net

SKIP_BYTES = 64 * 56 * 56 * 2


def spilling_net(skip_name):
    """The node `skip_name` makes a tensor of `SKIP_BYTES` that must outlive its own mean. The output is "sum"."""
    net = Net()
    x = net.op("Relu", net.conv(net.input("x", (1, 32, 56, 56)), 32, 32))
    skip = net.conv(x, 32, 64, name=skip_name)
    net.op("Add", skip, net.op("Sigmoid", net.op("GlobalAveragePool", skip)), name="sum")
    return net
