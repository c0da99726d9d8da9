// An OpenID Connect provider with one client. /users defines a user, and its development form accepts any password.
import Provider from "oidc-provider";

const [port, redirectUri] = process.argv.slice(2);
const claimsBySubject = new Map();
const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [{ client_id: "monitor", client_secret: "client-secret", redirect_uris: [redirectUri] }],
  claims: { profile: ["preferred_username", "groups"], email: ["email"] },
  pkce: { required: () => true },
  findAccount: (context, subject) => ({ accountId: subject, claims: () => claimsBySubject.get(subject) }),
});
provider.use(async (context, next) => {
  if (context.path !== "/users") return next();
  const { sub, name, groups } = context.query;
  claimsBySubject.set(sub, { sub, preferred_username: name, groups: groups.split(",") });
  context.status = 204;
});
provider.listen(Number(port), "127.0.0.1", () => console.log("listening"));
