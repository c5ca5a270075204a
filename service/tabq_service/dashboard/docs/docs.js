// The API documentation: Swagger UI on the service's OpenAPI document.

/** Swagger UI accepts any token. This wraps its `authorize` action to check the token against the service first. */
function verifyToken(authorize, { errActions }) {
  return async (credentials) => {
    errActions.clear({ type: "auth" });
    try {
      const headers = { Authorization: `Bearer ${credentials.token?.value ?? ""}` };
      const { status, ok } = await fetch("/v1/agents?limit=1", { headers });
      if (!ok) throw new Error(status === 401 ? "The service refused that token." : `The service answered ${status}.`);
      authorize(credentials);
    } catch ({ message }) {
      errActions.newAuthErr({ authId: "token", source: "Token", level: "error", message });
    }
  };
}

const ui = SwaggerUIBundle({
  url: "/openapi.json",
  domNode: document.querySelector("main"),
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null,
  plugins: [{ statePlugins: { auth: { wrapActions: { authorize: verifyToken } } } }],
  responseInterceptor(response) {
    if (response.status === 401) ui.authActions.showDefinitions(ui.authSelectors.definitionsToAuthorize());
    return response;
  },
});
