"""Instruments as a user would write them."""

from lit_grok.instruments import View, instrument, needs


@instrument(needs=[needs.product], titles={"mean": "mean logit of the right answer"})
def right_logit(c, scale=1.0):
    """How large the right answer's logit is."""
    right = c.logits.gather(2, c.logits.new_tensor(c.labels).long()[..., None])
    return {"mean": scale * right.mean(), "used": len(c.blocks.used), "nothing": float("nan")}


class Bars(View):
    def summary(self):
        yield f"Element {self.found.index(max(self.found))} has the [longest] row."

    def draw(self, figure):
        figure.subplots().bar(range(len(self.found)), self.found, color="#ff0000")


@instrument(view=Bars)
def row_lengths(c):
    return c.weights["W_E"].norm(dim=1)


@instrument()
def word(c, w="a"):
    return {"a*b": 1, "a/b": 2}[w]


@instrument()
def probe(c):
    return {"accuracy": 0.123}


@instrument()
def loss(c):
    return 0.123


@instrument()
def broken(c):
    raise ValueError("planted fault")


@instrument(name="fit")
def clashing(c):
    return 1
