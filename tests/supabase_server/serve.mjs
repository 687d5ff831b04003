// Supabase Lite on a real Postgres, brought into line with hosted Supabase where tests would
// otherwise pass for the wrong reason. The lines marked "internal" depend on version 0.11.0.
import { AsyncLocalStorage } from "node:async_hooks";
import { serve } from "@hono/node-server";
import { App } from "@supabase/lite";
import { createPostgresConnection } from "@supabase/lite/postgres";

const env = process.env;
const unchanged = (value) => value;
const pgType = (oid, serialize, parse) => ({ to: oid, from: [oid], serialize, parse });

function isDocument(value) {
  try {
    return typeof value === "string" && /^[[{]/.test(value) && Boolean(JSON.parse(value));
  } catch {
    return false;
  }
}
const asJson = (value) => (isDocument(value) ? value : JSON.stringify(value));
const asIsoTime = (text) => text.replace(" ", "T").replace(/([+-]\d\d)$/, "$1:00");

const connection = createPostgresConnection({
  url: env.DATABASE_URL,
  postgresOptions: {
    connection: { statement_timeout: Number(env.STATEMENT_TIMEOUT_MS ?? 8000) },
    types: {
      timestamptz: pgType(1184, unchanged, asIsoTime),
      json: pgType(114, asJson, JSON.parse),
      jsonb: pgType(3802, asJson, JSON.parse),
      bytea: pgType(17, unchanged, unchanged),
    },
  },
});

const app = new App({
  connection,
  api: { max_rows: 1000 },
  auth: {
    enabled: true,
    enable_signup: true,
    email: { enable_confirmations: false },
    jwt_secret: env.JWT_SECRET,
    jwt_expiry: Number(env.JWT_EXPIRY ?? 3600),
    publishable_key: env.SUPABASE_PUBLISHABLE_KEY,
    secret_key: env.SUPABASE_SECRET_KEY,
  },
});

// Internal: always take the caller's role, and never grant everything at the first request.
connection.rlsState = "active";

// Internal: keep Postgres's own error, which Lite would report as a bare 500.
const request = new AsyncLocalStorage();
const normalize = connection.normalizeDbError.bind(connection);
connection.normalizeDbError = (error) => {
  Object.assign(request.getStore() ?? {}, { error });
  return normalize(error);
};

// PostgREST's status for a SQLSTATE.
function statusFor(code) {
  if (/^(08|53)/.test(code)) return 503;
  if (/^(0L|0P|28)/.test(code)) return 403;
  if (code === "P0001") return 400;
  return /^(09|25|2D|38|39|3B|40|54|55|57|58|F0|HV|P0|XX)/.test(code) ? 500 : 400;
}

async function answer(incoming) {
  const response = await app.fetch(incoming, { peerAddress: null });
  const { error } = request.getStore();
  if (response.status !== 500 || !/^[0-9A-Z]{5}$/.test(error?.code ?? "")) return response;
  if ((await response.clone().json()).code !== "SUP") return response;
  const { code, message, detail = null, hint = null } = error;
  return Response.json({ code, message, details: detail, hint }, { status: statusFor(code) });
}

serve({
  hostname: "127.0.0.1",
  port: Number(env.PORT),
  fetch: (incoming) => request.run({}, () => answer(incoming)),
});

// Whoever started this holds the other end, so it never outlives them.
process.stdin.on("end", () => process.exit()).resume();
