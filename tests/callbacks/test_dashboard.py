"""What a real TensorBoard server makes of a run."""

import json

from support.board import tensorboard
from support.lab import only_run


def test_the_hparams_tab_has_columns_and_the_grok_epoch(grokked_sweep, tmp_path):
    def loaded(answer):
        return any(len(row["metricValues"]) == 5 for row in answer.get("sessionGroups", ()))

    everything = json.dumps({"sliceSize": 9, "allowedStatuses": ["STATUS_UNKNOWN"]})
    with tensorboard(grokked_sweep, tmp_path) as ask:
        (row,) = ask("hparams/session_groups", loaded, request=everything)["sessionGroups"]
        columns = ask("hparams/experiment", request="{}")["hparamInfos"]

    assert {column["name"] for column in columns} == row["hparams"].keys()
    assert row["hparams"]["group"] == "D24"
    values = {metric["name"]["tag"]: metric["value"] for metric in row["metricValues"]}
    assert values["events/grok"] == only_run(grokked_sweep).manifest().epoch_of("grok")
