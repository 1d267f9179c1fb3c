"""What `predict` prints."""

from collections.abc import Mapping, Sequence

from rca_fab_bench.reports.text_table import printable, text_table
from rca_fab_bench.results.agreement import Agreement


def summary(
    out: str,
    rows: int,
    columns: Mapping[str, str],
    added: Sequence[str],
    flagged: Mapping[str, int],
    personal: int | None,
    labels: Agreement | None,
) -> str:
    lines = [f"Wrote {rows:,} row{'s' * (rows != 1)} to {out}, with a {added[0]!r} from {columns['text']!r}."]
    if any(flagged.values()):
        lines.append(
            f"Flagged: {flagged['empty']:,} empty, {flagged['unfamiliar']:,} unlike the training records."
        )
    if personal is not None:
        advice = "" if "site" in columns else " Name the column of sites with --site."
        lines.append(f"Answered by their site's own part of the model: {personal:,}.{advice}")
    if labels and labels.scored:
        scores = f"accuracy {labels.accuracy:.1%}, macro-F1 {labels.macro_f1:.1%}"
        lines.append(f"Against {columns['label']!r}, in {labels.scored:,} of the rows: {scores}.")
    if labels and (labels.unknown or 0 < labels.blank < rows):
        lines.append(f"Labels not scored: {labels.blank:,} blank, {labels.unknown:,} unknown to the model.")
    lines = list(map(printable, lines))
    if labels and labels.suspects:
        table = [
            [
                s.file,
                str(s.row),
                f"{s.label} ({s.label_confidence:.0%})",
                f"{s.prediction} ({s.confidence:.0%})",
            ]
            for s in labels.suspects
        ]
        header = ["file", "row", "label", "prediction"]
        lines += ["", "The rows likeliest to be mislabelled:", text_table([header, *table], "<><")]
    return "\n".join(lines)
