"""Replicas of one model behind Ray Serve. It needs `pip install "ray[serve]"` beside Hotshoe's `ray` extra.

serve run --app-dir examples ray_serve:build model=HuggingFaceTB/SmolLM2-135M-Instruct replicas=2
curl localhost:8000 -d '{"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 32}'
"""

import hotshoe.ray
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

# As many as share one step of a generator. Serve's default of 5 would leave most of each step empty.
REQUESTS_PER_REPLICA = 64


class Chat:
    def __init__(self, model: str) -> None:
        self.generator = hotshoe.ray.load(model)

    async def __call__(self, request: Request) -> JSONResponse:
        """A client that leaves cancels this task, and with it the request."""
        try:
            body = await request.json()
            reply = await self.generator.submit(body["messages"], max_tokens=body.get("max_tokens", 256))
        except (ValueError, KeyError, TypeError) as error:
            return JSONResponse({"error": repr(error)}, status_code=400)
        return JSONResponse({"text": reply.text, "finish_reason": reply.finish_reason})


def build(arguments: dict[str, str]) -> serve.Application:
    """Takes `model`, and perhaps `replicas` and the `cpus` of each."""
    deployment = serve.deployment(
        num_replicas=int(arguments.get("replicas", 2)),
        max_ongoing_requests=REQUESTS_PER_REPLICA,
        ray_actor_options={"num_cpus": int(arguments.get("cpus", 1))},
    )
    return deployment(Chat).bind(arguments["model"])
