"""`rca-fab-bench consortium`."""

import argparse
import json

import msgspec

from rca_fab_bench.cli import options, reading
from rca_fab_bench.verbs import consortium

STEPS = {
    "init": "make the certificate, the keys and an invitation for each site",
    "serve": "start the coordinator's link, which sites connect to",
    "join": "connect a site, with its own records and its own policy",
    "train": "train on all sites, and give each the model",
    "withdraw": "withdraw a site's invitation",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    steps = parser.add_subparsers(required=True, dest="step", metavar="STEP")
    init, serve, join, train, withdraw = (
        steps.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        for name, summary in STEPS.items()
    )
    for step in (init, serve, train, withdraw):
        step.add_argument("folder", metavar="DIR", help="the organiser's folder")
    init.add_argument("--host", required=True, metavar="HOST:PORT", help="the address that sites dial")
    init.add_argument("--sites", required=True, type=_names, metavar="A,B,...", help="the sites' names")
    init.add_argument("--labels", required=True, type=_names, metavar="A,B,...", help="the root causes")
    options.add_json(init)
    serve.add_argument(
        "--listen", metavar="HOST:PORT", help="where to listen (default: the address that sites dial)"
    )
    withdraw.add_argument("site", metavar="SITE")

    join.add_argument("invitation", metavar="INVITATION", help="the file that the organiser sent")
    reading.add_records(join, "label")
    policy = join.add_mutually_exclusive_group(required=True)
    policy.add_argument(
        "--max-epsilon", type=float, metavar="E", help="add noise here, and never spend more in all"
    )
    policy.add_argument("--exact", action="store_true", help="let the coordinator see this site's exact sums")
    add = join.add_argument
    add("--protect", choices=["record", "site"], help="what --max-epsilon protects (default: record)")
    add(
        "--state",
        metavar="DIR",
        help="for the account, log and models (default: in ~/.local/state/rca_fab_bench)",
    )
    add(
        "--hold-out",
        type=float,
        metavar="SHARE",
        help="of the records, to calibrate and compare (default: 0.2)",
    )
    add(
        "--approve",
        action="append",
        metavar="FILE",
        help="a method file that may run here; it can be repeated",
    )
    add(
        "--features",
        action="append",
        metavar="NAME",
        help="an encoder that may be loaded here; it can be repeated",
    )

    add = train.add_argument
    add("--out", required=True, metavar="MODEL", help="the model's folder")
    add(
        "--method",
        metavar="M",
        help="a built-in name or file.py[:Name] (default: tfidf, or its private kind)",
    )
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a method parameter")
    add("--features", metavar="NAME", help="(default: the method's own, or else hashed)")
    add("--epsilon", type=float, metavar="E", help="train privately, within this ε")
    add("--protect", choices=["record", "site"], help="what --epsilon protects (default: record)")
    add(
        "--wait",
        type=float,
        metavar="SECONDS",
        help="for a site's answer, before the run ends (default: 300)",
    )
    options.add_json(train)


def main(args: argparse.Namespace) -> None:
    if args.step == "init":
        paths = list(map(str, options.call(consortium.consortium_init, args)))
        advice = "Send each site its own invitation, privately. It holds that site's key."
        print(json.dumps({"invitations": paths}) if args.json else "\n".join([*paths, advice]))
    elif args.step == "withdraw":
        options.call(consortium.consortium_withdraw, args)
        print(f"The invitation of {args.site} is withdrawn.")
    elif args.step == "train":
        _train(args)
    else:
        options.call(getattr(consortium, f"consortium_{args.step}"), args, prints=True, progress=_say)


def _train(args: argparse.Namespace) -> None:
    run, model, ledger = options.call(
        consortium.consortium_train, args, params=options.params(args.set), progress=_say
    )
    about, rounds = model.about, len(ledger.releases)
    if args.json:
        summary = {
            "run": run,
            "out": args.out,
            "track": ledger.track,
            "rounds": rounds,
            "bytes": ledger.bytes,
        }
        print(json.dumps(summary | msgspec.to_builtins(about)))
        return
    print(f"Trained {about.method} in {rounds} rounds. The model is in {args.out}, and every site has it.")
    for score in about.scores:
        noisy = ", with noise" if about.privacy else ""
        print(f"Accuracy on the records {score.on}: {score.accuracy:.1%}{noisy}")
    if about.privacy:
        print(f"It is private at ε = {about.privacy.epsilon:.4g} for each {about.privacy.protects}.")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _say(line: str) -> None:
    print(line, flush=True)
