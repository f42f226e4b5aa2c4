"""`textjury serve`"""

from typing import Annotated

from typer import Option

from textjury.cli.options import DeviceOption, ModelOption, RunArgument, ThreadsOption

_SHORTEST_GOOD_KEY = 16


def serve(
    run: RunArgument,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback, such as 0.0.0.0, needs an API key.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    model: ModelOption = None,
    api_key: Annotated[
        str | None,
        Option(
            metavar="KEY",
            envvar="TEXTJURY_API_KEY",
            help="What clients must send. Prefer the variable: other users can see a command's options.",
        ),
    ] = None,
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Accept this Host header too, as behind a proxy. Repeatable."),
    ] = None,
    max_body: Annotated[
        float, Option(metavar="MB", min=0.001, max=1000, help="The largest request, in megabytes.")
    ] = 10,
    max_batch: Annotated[int, Option(metavar="N", min=1, help="The most texts in a request.")] = 1000,
    max_queue: Annotated[int, Option(metavar="N", min=1, help="The most requests in each queue.")] = 512,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, max=3600, help="How long a client may take to send.")
    ] = 30,
    watch: Annotated[
        bool, Option("--watch", help="Serve the run that replaces RUN, without a restart.")
    ] = False,
    threads: ThreadsOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Answer requests for predictions and explanations over HTTP, with a page to try texts on."""
    from textjury.cli.console import tell
    from textjury.extras import require

    for module in ("uvicorn", "httptools"):
        require(module, "serve")
    from textjury.serve import Limits, create_app
    from textjury.serve.access import is_loopback
    from textjury.serve.listener import bind, listen

    body_bytes = round(max_body * 1e6) if max_body > 0 else 0  # "nan" passes the option's range
    limits = Limits(
        body_bytes=body_bytes,
        texts=max_batch,
        queued_requests=max_queue,
        queued_bytes=max(Limits.queued_bytes, 2 * body_bytes),
        seconds_to_send=timeout,
    )
    if api_key and len(api_key) < _SHORTEST_GOOD_KEY:
        tell(f"Warning: an API key of fewer than {_SHORTEST_GOOD_KEY} characters can be guessed.")
    with bind(host, port, keyed=bool(api_key)) as bound:
        if is_loopback(bound.getsockname()[0]):  # the Host header is checked there, key or no key
            allow_host = [*(allow_host or ()), f"[{host}]" if ":" in host else host or "localhost"]
        tell(f"Opening {run} and warming its model.")
        app = create_app(
            run, model, api_key=api_key, allowed_hosts=allow_host or None, limits=limits, threads=threads,
            device=device, watch=watch,
        )  # fmt: skip
        listen(app, bound, limits, lambda url: tell(f"Ready at {url} (Ctrl-C stops it)."))
    tell("Stopped.")
