# RUN: %python %s %t
"""What Weft cannot compile stays with ONNX Runtime, and cuts the rest least."""

import numpy as np
import onnx
import onnx.parser

from support.decoder import Decoder
from support.graph import Graph
from support.provider import Session
from support.runner import run_tests

HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1, "com.microsoft": 1]>'
X = {"x": np.random.default_rng(0).standard_normal((3, 2, 2), np.float32)}


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def check(text, split, *data_sets):
    """Det stands for the operators that Weft lacks."""
    model = parse(text)
    session = Session(model)
    session.check(model, *data_sets or [X])
    assert session.split == split, session.log
    return session


def test_unknown_operator_in_the_middle(folder):
    session = check(
        """g (float[n, 2, 2] x) => (float[n] y) {
          a = Tanh(x)
          [culprit] d = Det(a)
          y = Exp(d)
        }""",
        (1, 2),
        X,
        {"x": X["x"][:1]},
    )
    assert "left to ONNX Runtime" in session.log and "culprit" in session.log


def test_operator_of_unknown_rank_takes_nothing_with_it(folder):
    text = """g (float[n, 2, 2] x) => (float[n, 2, 2] y) {
      a = Tanh(x)
      b = com.microsoft.Inverse(a)
      c = Tanh(b)
      d = Sin(c)
      y = Neg(d)
    }"""
    check(text, (1, 2))


def test_squeeze_of_dynamic_sizes(folder):
    text = "g (float[n, m] x) => (float[k] y) { a = Tanh(x)  y = Squeeze(a) }"
    check(text, (1, 1), {"x": X["x"][0, :1]}, {"x": X["x"][0, :, :1].copy()})


def test_parallel_branches_share_their_groups(folder):
    check(
        """g (float[n, 2, 2] x) => (float[n] y, float[n, 2, 2] z) {
          a = Tanh(x)
          d = Det(a)
          e = Exp(d)
          b = Sin(x)
          f = Det(b)
          y = Add(e, f)
          z = Mul(a, b)
        }""",
        (2, 2),
    )


def test_nothing_to_claim(folder):
    check("g (float[n, 2, 2] x) => (float[n] y) { y = Det(x) }", (1, 0))


def test_decoder_keeps_its_fusions_around_a_cut(folder):
    class WithDet(Graph):
        def op(self, op_type, *operands, **attributes):
            result = super().op(op_type, *operands, **attributes)
            if result != "layers.0.mlp.down.MatMul:0":
                return result
            # The determinant of a matrix of one element is that element.
            return self.op("Det", self.op("Unsqueeze", result, [3, 4]))

    decoder = Decoder()
    model = decoder.model(WithDet())
    session = Session(model, {"cached": "false"}, optimised=True)
    session.check(model, decoder.inputs(5, past=7, left_padding=(0, 2)))
    assert session.split == (1, 2), session.log
    ignoring = Session(model, {"logits": "last"})
    ignoring.check(model, decoder.inputs(5))
    assert "logits=last is ignored" in ignoring.log and ignoring.split == (1, 2)
    assert session.log.count("2 rope") == session.log.count("1 attention") == 2


BRANCHES = """g (bool c, float[n, 2, 2] x) => (float[n] y) {{
  a = Tanh(x)
  b = If(c) <
    then_branch = t () => (float[n] u) {{ p = Sin(a)  q = {}  u = Exp(q) }},
    else_branch = e () => (float[n] v) {{
      axes = Constant<value_ints = [1, 2]>()
      v = ReduceSum<keepdims = 0>(a, axes)
    }}>
  y = Neg(b)
}}"""
CONDITIONS = [X | {"c": np.array(value)} for value in (True, False)]

LOOP = """g (int64 count, float[n, 2, 2] x) => (float[n, 2, 2] y, float[k, n] z) {{
  a = Tanh(x)
  b, z = Loop(count, , a) <body = step (int64 i, bool go, float[n, 2, 2] s)
      => (bool on, float[n, 2, 2] t, float[n] u) {{
    on = Identity(go)
    t = Add(s, a)
    p = Sin(t)
    u = {}
  }}>
  y = Neg(b)
}}"""
COUNTS = [X | {"count": np.array(count)} for count in (1, 3)]
TRACE = 'Einsum<equation = "nij->n">(p)'


def test_control_flow_is_compiled_whole(folder):
    for text, data_sets in (BRANCHES, CONDITIONS), (LOOP, COUNTS):
        session = check(text.format(TRACE), (0, 1), *data_sets)
        assert session.log.count("groups:") == 1, session.log


def test_unknown_operator_in_a_body(folder):
    """The rest of that body is compiled, and so is the other branch."""
    log = check(BRANCHES.format("Det(p)"), (1, 2), *CONDITIONS).log
    assert "compiled 1 of 1 nodes" in log and log.count("groups:") == 3, log
    assert "WeftExecutionProvider" not in log, log
    # ONNX Runtime gives what a loop carries no rank, so its reader stays there too.
    log = check(LOOP.format("Det(p)"), (2, 1), *COUNTS).log
    assert "compiled 3 of 4 nodes; groups: 1" in log, log


def test_local_functions(folder):
    text = """g (float[n, 2, 2] x) => (float[n] y) {{
      a = local.f<gain = 2.0>(x)
      y = Exp(a)
    }}
    <domain: "local", opset_import: ["": 18]>
    f <gain> (x) => (y) {{
      p = LeakyRelu<alpha: float = @gain>(x)
      y = {}
    }}"""
    check(text.format(TRACE), (0, 1))
    check(text.format("Det(p)"), (1, 2))


def test_strings(folder):
    model = parse("""g (string[n] s) => (float[n] y, string[n] t) {
      a = Cast<to = 1>(s)
      y = Mul(a, a)
      b = Cast<to = 7>(y)
      t = Cast<to = 8>(b)
    }""")
    session = Session(model)
    outputs = session.run({"s": np.array(["1.5", "-3"], object)})
    assert outputs["y"].tolist() == [2.25, 9] and outputs["t"].tolist() == ["2", "9"]
    assert session.split == (2, 1), session.log


def test_sequences(folder):
    model = parse("""g (seq(float[2]) s) => (seq(float[2]) t) {
      zero = Constant<value_int = 0>()
      a = SequenceAt(s, zero)
      b = Neg(a)
      t = SequenceInsert(s, b)
    }""")
    session = Session(model)
    (result,) = session.run({"s": [np.float32([1, 2])]}).values()
    assert np.array_equal(result, [[1, 2], [-1, -2]])
    assert session.split == (2, 1), session.log


def test_random_numbers_differ_between_runs(folder):
    for draw in ("RandomUniformLike(a)", "Bernoulli(a)", "Dropout(a, half, yes)"):
        model = parse(f"""g (float[n] x) => (float[n] y)
            <float half = {{0.5}}, bool yes = {{1}}> {{
          a = Sigmoid(x)
          b = {draw}
          y = Neg(b)
        }}""")
        session, inputs = Session(model), {"x": np.zeros(200, np.float32)}
        first, second = (session.run(inputs)["y"] for _ in range(2))
        assert (first != second).any(), draw
        assert session.split[0] > 0, session.log


def test_input_with_a_default(folder):
    text = "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {3, 4}>"
    x = np.float32([1, 2])
    check(text + "{ y = Mul(x, w) }", (0, 1), {"x": x}, {"x": x, "w": -x})


def test_labels_that_promise_too_much(folder):
    """ONNX Runtime does not hold axes with one label to one size."""
    check(
        """g (float[n, 2, 2] x, float[n] w) => (float[m] y) {
          d = Det(x)
          y = Concat<axis = 0>(d, w)
        }""",
        (1, 1),
        X | {"w": np.float32([1])},
    )


run_tests(globals())
