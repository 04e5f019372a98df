"""A KServe transformer that turns its predictor's raw output into detections with an Aftermath preset.

python transformer.py --model_name yolo --predictor_host HOST:PORT --predictor_protocol grpc-v2 --preset yolo11-coco
"""

import argparse

import kserve
from kserve import InferenceGRPCClient, InferInput, InferRequest, InferResponse


class Transformer(kserve.Model):  # type: ignore[misc]
    def __init__(self, name: str, address: str, preset: str, head: str) -> None:
        super().__init__(name)
        self.address, self.preset, self.head = address, preset, head
        self.client: InferenceGRPCClient | None = None
        self.ready = True

    async def postprocess(self, result: InferResponse, headers: dict[str, str] | None = None) -> InferResponse:  # noqa: ARG002
        # A channel belongs to the event loop that makes it, which does not exist before the server runs.
        self.client = self.client or InferenceGRPCClient(self.address)
        head = result.get_output_by_name(self.head)
        inputs = [InferInput("head", head.shape, head.datatype, head.as_numpy())]
        found = await self.client.infer(InferRequest(self.preset, inputs))
        return InferResponse(result.id, self.name, found.outputs)


def main() -> None:
    parser = argparse.ArgumentParser(parents=[kserve.model_server.parser])
    parser.add_argument("--aftermath", default="127.0.0.1:50051", help="The server's address")
    parser.add_argument("--preset", required=True, help="A preset of detect")
    parser.add_argument("--head", default="output0", help="The name of the predictor's output")
    args = parser.parse_args()
    kserve.ModelServer().start([Transformer(args.model_name, args.aftermath, args.preset, args.head)])


if __name__ == "__main__":
    main()
