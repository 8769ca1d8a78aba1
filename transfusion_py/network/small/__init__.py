"""The small model: cells, the backbone's graph, proposals and their points, the refiner's graph.

Only the learnt layers run in ONNX Runtime. Detection and training share the kernels around them.
"""
