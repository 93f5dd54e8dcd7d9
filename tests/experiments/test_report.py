"""The report as text, frame, figure and page."""

import base64
import re
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import pytest

from bayesarms.experiments import compare

ODD = ["<script>alert(1)</script>", "$\\frac{$ & co", "_hidden"]


def images(page):
    return [base64.b64decode(uri).decode() for uri in re.findall(r'base64,([^"]+)', page)]


def test_users_text_stays_text_and_the_page_needs_nothing_else(tmp_path):
    result = compare(
        arm=ODD * 2,
        reward=[100, 200, 100] * 2,
        trials=3000,
        period=["<i>$a^$"] * 3 + ["<u>"] * 3,
        control=ODD[0],
        guardrails={"<b>refunds": [10, 10, 90] * 2},
    )
    page = result.to_html(tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text("utf-8") == page
    for html in (page, result._repr_html_()):
        assert not re.search("<(script|b|i|u|link)>|https?:", html)
        assert "&lt;b&gt;refunds" in html
    texts = [set(ElementTree.fromstring(image).itertext()) for image in images(page)]
    assert len(texts) == 3
    assert all(set(ODD[1:]) <= text for text in texts)
    figure = result.plot()
    figure.canvas.draw()
    assert len(figure.axes) == 3
    plt.close(figure)


@pytest.mark.parametrize(
    "reward", [[500, 1000, 500, 1000], [1000] * 4, [500, 0, 500, 0], [0, 0, 0, 0], [1, 3, 0, 0]]
)
def test_nothing_is_shown_as_100_percent(reward):
    result = compare(
        arm=list("ABAB"),
        reward=reward,
        trials=1000,
        period=[1, 1, 2, 2],
        control="A",
        level=0.99999,
    )
    page = result.to_html()
    texts = ["".join(ElementTree.fromstring(image).itertext()) for image in images(page)]
    assert not re.search(r"100(\.0*)?%|\bnan\b|\binf\b", " ".join([str(result), page, *texts]))


def test_many_arms_are_cut_short_in_print_but_not_in_the_frame():
    reward = [300] * 79 + [600]
    result = compare(arm=range(80), reward=reward, trials=10_000, control=3)
    assert "(30 more)" in str(result)
    assert re.search(r"\n79 .* winner", str(result))
    frame = result.to_frame("polars")
    assert frame["token"].to_list() == result.tokens == [3, 0, 1, 2, *range(4, 80)]
    assert frame["lower"].to_list() == result.lower.tolist()
    assert len(images(result.to_html())) == 1
