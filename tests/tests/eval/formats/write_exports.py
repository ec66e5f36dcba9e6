"""Usage: write_exports.py ROWS.json OUTPUT_DIRECTORY

Writes the rows in every way that json, pandas and datasets can.
"""

import json
import sys
from pathlib import Path

import datasets
import pandas

rows = json.loads(Path(sys.argv[1]).read_text())
output_directory = Path(sys.argv[2])
output_directory.mkdir()

frame = pandas.DataFrame(rows)
frame["created_at"] = pandas.to_datetime(frame["created_at"])
for orient in ["columns", "split", "table", "records"]:
    frame.to_json(output_directory / f"{orient}.json", orient=orient, date_format="iso")
for orient in ["columns", "split", "table", "index"]:
    path = output_directory / f"{orient}-by-id.json"
    frame.set_index("instance_id").to_json(path, orient=orient, date_format="iso")
frame.to_csv(output_directory / "frame.csv")
frame.to_parquet(output_directory / "frame.parquet")
with_nan = frame.to_dict("records")
(output_directory / "nan.json").write_text(json.dumps(with_nan, default=str, indent=1))

dataset = datasets.Dataset.from_pandas(frame)
dataset.to_json(output_directory / "dataset.jsonl")
dataset.to_csv(output_directory / "dataset.csv")
dataset.to_parquet(output_directory / "dataset.parquet")
(output_directory / "dataset-dict.json").write_text(json.dumps(dataset.to_dict(), default=str))
