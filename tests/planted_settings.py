"""Faults in Inductor that one setting cures. Each plants itself, and returns the config to use."""

import torch
from torch._inductor import ir
from torch._inductor.codegen import common
from torch._inductor.fx_passes import pad_mm, post_grad
from torch._inductor.lowering import lowerings

aten = torch.ops.aten


def scale_a_constant(graph):
    for node in graph.find_nodes(op="call_function", target=aten.mul.Tensor):
        if node.args[1] == 0.75:
            node.args = (node.args[0], 0.7)


def wrap(monkeypatch, owner, name, wrapper):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **kw: wrapper(real, *args, **kw))


def shape_padding(monkeypatch):
    wrap(monkeypatch, pad_mm, "pad_addmm", lambda real, *args, **kw: real(*args, **kw) * 1.1)
    return {"force_shape_pad": True}


def stride_padding(monkeypatch):
    def overlapping(real, old, size, dtype):
        new = list(real(old, size, dtype))
        return new if new == list(old) else [max(step - 1, 1) for step in old]

    real = ir.Layout._pad_strides
    monkeypatch.setattr(ir.Layout, "_pad_strides", staticmethod(lambda *a: overlapping(real, *a)))
    return {"padding_stride_threshold": 0}


def a_pass(monkeypatch):
    def spoiled(real, graph):
        scale_a_constant(graph)
        return real(graph)

    wrap(monkeypatch, post_grad, "remove_noop_ops", spoiled)
    return {}


def a_pattern(monkeypatch):
    def spoiled(real, graph):
        scale_a_constant(graph)
        return real(graph)

    wrap(monkeypatch, post_grad.pass_patterns[1], "apply", spoiled)
    return {}


def fusion(monkeypatch):
    """A value that stays in a register, between two parts of a fused kernel, is squared."""

    def spoiled(real, self, name, index):
        value = real(self, name, index)
        return self.mul(value, value) if name in self.kernel.cse.store_cache else value

    wrap(monkeypatch, common.CSEProxy, "load", spoiled)
    return {}


def a_lowering(monkeypatch):
    monkeypatch.setitem(lowerings, aten.tanh.default, lowerings[aten.sin.default])
    return {}


# The arguments of `torch.compile` that cure each.
WORKAROUNDS = {
    shape_padding: "options={'shape_padding': False}",
    stride_padding: "options={'comprehensive_padding': False}",
    a_pass: "options={'disabled_passes': 'remove_noop_ops'}",
    a_pattern: "options={'disabled_passes': 'pass_pattern_1'}",
    fusion: "options={'max_fusion_size': 1, 'epilogue_fusion': False}",
    a_lowering: "backend='aot_eager'",
}
