# REQUIRES: browser
# RUN: %python %s %t
"""What a browser makes of --report=x.html."""

import base64
import hashlib
import json
import re
from html.parser import HTMLParser
from itertools import combinations
from xml.etree.ElementTree import TreeBuilder

from support.check_model import save_model
from support.decoder import Decoder
from support.graph import Graph
from support.runner import run_tests
from support.tools import run_tool

MARKUP = "</script><img src=x onerror=document.body.remove()><!-- &lt; \"é' @REPORT@"


class DOMParser(HTMLParser):
    """Reads what Chromium writes, where only void elements lack an end tag."""

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag in ("meta", "img"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        self.tree.end(tag)

    def handle_data(self, data):
        self.tree.data(data)


def check_policy(page):
    """Only the page's own style and script may load."""
    policy = page.find(".//meta[@http-equiv='Content-Security-Policy']").get("content")
    assert "default-src 'none'" in policy, policy
    for element in (page.find(".//style"), page.findall(".//script")[-1]):
        digest = base64.b64encode(hashlib.sha256(element.text.encode()).digest())
        rule = f"{element.tag}-src 'sha256-{digest.decode()}';"
        assert rule in policy, f"the policy in page.html needs: {rule}"


def render(model, folder, *flags):
    path = folder / "report.html"
    run_tool("opt-tool", save_model(model, folder), *flags, f"--report={path}")
    browser = run_tool(
        "chromium",
        "--headless",
        # The sandbox does not start as root, or in most containers.
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        path.as_uri(),
    )
    parser = DOMParser()
    parser.feed(browser.stdout)
    page = parser.tree.close()
    check_policy(page)
    # Exceptions and breaches of the policy both end up here.
    assert ":CONSOLE" not in browser.stderr, browser.stderr
    for words in page.find(".//main").itertext():
        assert not re.search(r"\b(undefined|null|NaN(?! guard))", words), words
    return page


def text(element):
    return "".join(element.itertext())


def find(page, element_id):
    return page.find(f".//*[@id='{element_id}']")


def rows(page, section):
    found = find(page, section).findall(".//tbody/tr")
    return [[text(cell) for cell in row] for row in found]


def summary(page):
    figures = find(page, "summary").find("dl")
    return {text(title): text(value) for title, value in figures}


def drawn_ops(page, side):
    return [box.find("text").text for box in find(page, side).iter("g")]


def check_drawing(page, side, layer):
    assert sorted(drawn_ops(page, side)) == sorted(op["op"] for op in layer)
    edges = find(page, side).findall(".//path")
    assert len(edges) >= sum(len(set(op["inputs"])) for op in layer)
    boxes = []
    for box in find(page, side).iter("g"):
        x, y = map(float, box.get("transform").removeprefix("translate(")[:-1].split())
        boxes.append((x, y, float(box.find("rect").get("width")) / 2))
    for (x, y, reach), (other_x, other_y, other_reach) in combinations(boxes, 2):
        assert y != other_y or abs(x - other_x) > reach + other_reach, "ops overlap"


def test_thirty_layers(folder):
    page = render(Decoder(layer_count=30).model(), folder)
    report = json.loads(find(page, "report").text)

    check_drawing(page, "before", report["source"]["layer"])
    check_drawing(page, "after", report["result"]["layer"])
    before, after = drawn_ops(page, "before"), drawn_ops(page, "after")
    assert before.count("softmax") == 1 and "attention" not in before, before
    assert after.count("attention") == 1 and after.count("rope") == 2, after

    fused = rows(page, "fused")
    assert len(fused) < 15, fused
    counts = {what: count for what, count, _, _ in fused}
    assert [counts[op] for op in ("rope", "norm", "attention")] == ["60", "61", "30"]
    assert summary(page)["Fused"] == str(sum(int(row[1]) for row in fused))
    assert "layers.29.attention.Softmax" in text(find(page, "fused"))
    assert "Nothing was missed" in text(find(page, "missed"))
    assert "neither sharded nor staged" in text(find(page, "placement"))
    # Three inputs and the logits; keys and values, in and out.
    assert len(rows(page, "interface")) == 8
    passes = [row[0] for row in rows(page, "passes")]
    assert passes == [entry["name"] for entry in report["passes"]]


def test_precision_shards_and_stages(folder):
    flags = "--autocast=bf16 --kv-cache=32 --tensor-parallel=2 --pipeline-stages=2"
    page = render(Decoder(layer_count=4).model(), folder, *flags.split())

    for section, nothing in (("memory", "0 B"), ("precision", "0")):
        by_type = {row[0]: row for row in rows(page, section)}
        _, before, _, after, _ = by_type["bfloat16"]
        assert before == nothing != after, by_type
    assert "attention stays f32" in text(find(page, "precision"))
    assert "32 positions" in text(find(page, "memory"))
    assert "updated in place" in text(find(page, "interface"))

    assert "Ranks: 4. Shards: 2. Stages: 2." in text(find(page, "placement"))
    first, second, *notes = rows(page, "placement")
    assert int(first[1]) + int(second[1]) == 4
    assert {row[0] for row in notes} == {"split", "pipeline"}, notes
    assert drawn_ops(page, "after").count("all_reduce") == 2


def test_names_stay_text(folder):
    g = Graph()
    x = g.input(f"in {MARKUP}", [4, "length"])
    with g.scope(MARKUP):
        for _ in range(3):
            x = g.op("Tanh", g.op("MatMul", g.weight("left", [4, 4]), x))
    g.output(x, f"out {MARKUP}", [4, "length"])
    page = render(g.model(), folder)

    assert page.find(".//img") is None
    assert len(page.findall(".//script")) == 2
    names = [row[0] for row in rows(page, "interface")]
    assert names == [f"in {MARKUP}", f"out {MARKUP}"], names

    [(what, count, why, nodes)] = rows(page, "missed")
    assert (what, count, summary(page)["Missed"]) == ("linear", "3", "3")
    assert "left operand" in why
    assert nodes.startswith(f"{MARKUP}.MatMul and 2 more"), nodes
    tooltip = text(find(page, "after").find(".//g[@class='missed']/title"))
    assert f"{MARKUP}.MatMul" in tooltip and why in tooltip, tooltip


def test_nothing_to_say(folder):
    g = Graph()
    g.output(g.op("Neg", g.input("x", [2])), "y", [2])
    page = render(g.model(), folder)

    assert "Nothing fused" in text(find(page, "fused"))
    assert "No layer was found" in text(find(page, "layer"))
    assert find(page, "memory") is None and find(page, "precision") is None
    links = [link.get("href") for link in page.iter("a")]
    assert links == [f"#{section.get('id')}" for section in page.iter("section")]


if __name__ == "__main__":
    run_tests(globals())
