"""A real TensorBoard server on loopback."""

import json
import re
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from support.processes import running


@contextmanager
def tensorboard(logdir, cwd):
    """Yields `ask(route, until, **query)`, which waits for an answer that satisfies `until`."""
    words = [sys.executable, "-m", "tensorboard.main", "--logdir", logdir, "--port", "0"]
    with running([*words, "--host", "127.0.0.1"], cwd) as server:
        address = server.until(lambda: re.search(r"http://127.0.0.1:\d+", server.output))[0]

        def fetch(url, until):
            try:
                with build_opener(ProxyHandler({})).open(url) as response:
                    answer = json.load(response)
            except HTTPError:  # it has not read that far yet
                return None
            return until(answer) and answer

        def ask(route, until=bool, **query):
            url = f"{address}/data/plugin/{route}?{urlencode(query)}"
            return server.until(lambda: fetch(url, until))

        yield ask
