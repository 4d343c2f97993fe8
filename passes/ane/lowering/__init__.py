"""From `nn` ops to steps, which are tasks without addresses. All of it is plain data; the pass builds the IR."""
