"""What a real TensorBoard server makes of a run."""

import json
import re
import sys
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

from support.lab import only_run
from support.processes import running


def test_the_hparams_tab_has_columns_and_the_grok_epoch(grokked_sweep, tmp_path):
    words = [sys.executable, "-m", "tensorboard.main", "--logdir", grokked_sweep, "--port", "0"]
    with running([*words, "--host", "127.0.0.1"], tmp_path) as server:
        address = server.until(lambda: re.search(r"http://127.0.0.1:\d+", server.output))[0]

        def ask(route, **request):
            url = f"{address}/data/plugin/hparams/{route}?request={quote(json.dumps(request))}"
            with build_opener(ProxyHandler({})).open(url) as answer:
                return json.load(answer)

        def loaded():
            rows = ask("session_groups", sliceSize=9, allowedStatuses=["STATUS_UNKNOWN"])
            return [row for row in rows.get("sessionGroups", ()) if len(row["metricValues"]) == 5]

        (row,) = server.until(loaded)
        columns = {info["name"]: info["type"] for info in ask("experiment")["hparamInfos"]}

    assert columns.keys() == row["hparams"].keys()
    assert (columns["group"], row["hparams"]["group"]) == ("DATA_TYPE_STRING", "D24")
    values = {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
    assert values["events/grok"] == only_run(grokked_sweep).manifest().epoch_of("grok")
