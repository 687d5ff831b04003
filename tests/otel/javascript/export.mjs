// Sends a trace through each of OpenTelemetry's two HTTP exporters, set up by the environment alone.
// Prints the names of the spans whose export succeeded.
import { context, trace } from "@opentelemetry/api";
import { OTLPTraceExporter as JsonExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";

for (const [name, Exporter] of [["json", JsonExporter], ["protobuf", ProtobufExporter]]) {
  const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new Exporter())] });
  const tracer = provider.getTracer("shop");
  const agent = tracer.startSpan(`${name} agent`);
  const attributes = {
    "gen_ai.request.model": "small",
    "gen_ai.input.messages": JSON.stringify([{ role: "user", parts: [{ type: "text", content: "Thé?" }] }]),
    "gen_ai.output.messages": JSON.stringify([{ role: "assistant", parts: [{ type: "text", content: "Oui" }] }]),
    "gen_ai.usage.input_tokens": 7,
    "gen_ai.usage.cost": 0.25,
  };
  tracer.startSpan(`${name} chat`, { attributes }, trace.setSpan(context.active(), agent)).end();
  agent.end();
  await provider.forceFlush(); // rejects unless the export succeeded
  await provider.shutdown();
  console.log(`${name} agent\n${name} chat`);
}
