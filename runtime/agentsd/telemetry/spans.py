"""OpenTelemetry spans, named by the GenAI conventions. They hold no text of a conversation, and no error's message."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from opentelemetry import trace

from agentsd.errors import InvalidInput

log = logging.getLogger(__name__)
_tracer = trace.get_tracer("agentsd")  # It does nothing until someone sets a provider.
_PROVIDERS = {
    "anthropic_bedrock": "aws.bedrock",
    "azure_ai": "azure.ai.inference",
    "azure_openai": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock_converse": "aws.bedrock",
    "google_anthropic_vertex": "gcp.vertex_ai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistralai": "mistral_ai",
    "xai": "x_ai",
}
"""Where the conventions' name for a provider is not LangChain's."""


def model_attributes(name: str) -> dict[str, str]:
    """The span attributes that name a model and its provider, from `provider:model`."""
    provider, _, model = name.partition(":")
    return {"gen_ai.provider.name": _PROVIDERS.get(provider, provider), "gen_ai.request.model": model or provider}


@contextlib.contextmanager
def span(operation: str, subject: str, agent: str, commit: str, attributes: Mapping[str, Any]) -> Iterator[trace.Span]:
    """Traces a block as one operation of an agent. Of an error it records only the type."""
    known = {"gen_ai.operation.name": operation, "gen_ai.agent.name": agent, "agentsd.commit": commit, **attributes}
    with _tracer.start_as_current_span(
        f"{operation} {subject}",
        kind=trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL,
        attributes={key: value for key, value in known.items() if value is not None},
        record_exception=False,
        set_status_on_exception=False,
    ) as current:
        try:
            yield current
        except BaseException as error:
            current.set_attribute("error.type", type(error).__name__)
            current.set_status(trace.StatusCode.ERROR)
            raise


def record_change(agent: str, kind: str, commit: str | None, seconds: float, *, failed: bool = False) -> None:
    """Records a span for a change that has ended. Made afterwards, as most reads of an agent's files find no change."""
    attributes = {"gen_ai.agent.name": agent, "agentsd.change.kind": kind}
    if commit:
        attributes["agentsd.commit"] = commit
    done = _tracer.start_span(f"change {agent}", attributes=attributes, start_time=time.time_ns() - int(seconds * 1e9))
    if failed:
        done.set_attribute("error.type", kind)
        done.set_status(trace.StatusCode.ERROR)
    done.end()


def export_if_configured() -> Callable[[], None]:
    """Starts exporting spans if an OTLP endpoint is set, and returns the function that sends what is left.

    It is for the daemon; a program sets its own provider.
    """
    wanted = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    off = os.environ.get("OTEL_TRACES_EXPORTER") == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if off or not wanted or not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return lambda: None
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    if protocol and protocol != "http/protobuf":  # Not an error: a cluster may set it for every pod.
        log.warning(
            "spans are sent as http/protobuf, not %s; the endpoint must take that, often on port 4318", protocol
        )
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        advice = "in agentsd's source folder, run pip install '.[otel]'"
        raise InvalidInput(f"an OTLP endpoint is set, and exporting spans needs an extra; {advice}") from None
    resource = Resource.create({"service.name": "agentsd"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider.shutdown
