// Runs the oidc-provider library on loopback. Arguments: its folder, a port, and redirect URIs.
// For each request it reads scene.json: who signs in, and which claims of the ID token to spoil.
// Every start makes a new signing key.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [folder, port, ...redirectUris] = process.argv.slice(2);
const load = (name) => import(pathToFileURL(createRequire(`${folder}/`).resolve(name)));
const { default: Provider } = await load("oidc-provider");
const { SignJWT, decodeJwt } = await load("jose");

const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();
const kid = randomUUID();
const scene = () => JSON.parse(readFileSync("scene.json", "utf8"));

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "hopline", client_secret: "a secret", redirect_uris: redirectUris }],
  jwks: { keys: [{ ...key.export({ format: "jwk" }), kid }] },
  cookies: { keys: [randomUUID()] },
  claims: { email: ["email", "email_verified"], profile: ["name"], groups: ["groups"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  findAccount: (_, accountId) => ({ accountId, claims: () => scene().person }),
});

provider.use(async (context, next) => {
  if (!context.path.startsWith("/interaction/")) return next();
  if (context.method === "GET") {
    context.type = "html";
    context.body = `<form method="post"><button>Allow</button>
      <button formaction="?deny=1">Deny</button></form>`;
    return;
  }
  const { params } = await provider.interactionDetails(context.req, context.res);
  const accountId = scene().person.sub;
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const allowed = { login: { accountId }, consent: { grantId: await grant.save() } };
  const result = context.query.deny ? { error: "access_denied" } : allowed;
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
});

provider.use(async (context, next) => {
  await next();
  const { spoiled, foreignKey } = scene();
  if (context.path !== "/token" || !context.body.id_token || !(spoiled || foreignKey)) return;
  context.body.id_token = await new SignJWT({ ...decodeJwt(context.body.id_token), ...spoiled })
    .setProtectedHeader({ alg: "RS256", kid })
    .sign(foreignKey ? newKey() : key);
});

provider.listen(Number(port), "127.0.0.1");
