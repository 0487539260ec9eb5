import matplotlib.pyplot as plt
import numpy as np
import pytest

import cavity as cv


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def texts(figure, gid):
    figure.canvas.draw()
    return [text.get_text() for text in figure.axes[0].texts if text.get_gid() == gid]


@pytest.mark.parametrize("positions", [None, [[0, 0], [1, 0], [0, 1]]])
def test_each_edge_shows_its_two_messages_and_names_stay_text(positions):
    model = cv.Model([2] * 3, [cv.Table([[0], [1]], [0.9, 0.1]), cv.Parity([0, 1, 2])])
    post = cv.infer(model).with_factor_names([r"$\nonsense$", "_y", "check"])
    figure = cv.draw(post, messages=True, positions=positions)
    assert texts(figure, "to variable") == ["0.10", "0.10", "0.50", "0.50", "0.18"]
    assert texts(figure, "to factor") == ["0.50", "0.50", "0.10", "0.10", "0.50"]
    assert sorted(texts(figure, "factor name")) == [r"$\nonsense$", "_y", "check"]


def test_an_unsettled_sweep_says_so_and_larger_alphabets_fit():
    model = cv.Model([3, 6], [cv.Table([0, 1], np.outer([1, 1, 2], [1, 1, 1, 1, 5, 1]))])
    _, post, _ = cv.iterate(model)
    figure = cv.draw(post, messages=True)
    assert texts(figure, "to variable") == ["0.25 0.25 0.50", "4: 0.50"]
    assert "after 1 sweep (estimate, NOT CONVERGED)" in figure.axes[0].get_title()


def test_a_model_alone_takes_names_and_a_large_one_needs_a_neighbourhood():
    chain = cv.ising(cv.graphs.chain(100), 1.0)
    figure = cv.draw(chain, factor_names={0: "J"}, variables=[50])
    assert (texts(figure, "factor name"), texts(figure, "to factor")) == (["J[49]", "J[50]"], [])
    with pytest.raises(cv.TooLargeError, match="variables="):
        cv.draw(cv.infer(chain), messages=True)
    with pytest.raises(ValueError, match="needs a result"):
        cv.draw(chain, messages=True)
    with pytest.raises(ValueError, match="kind must be 'factor'"):
        cv.draw(cv.infer(chain), messages=True, kind="interaction")
