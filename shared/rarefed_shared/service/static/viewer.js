// The API viewer. It calls the service at the address that it came from, and nothing else.

const spec = await (await fetch("openapi.json")).json();
const servers = [{ url: new URL(".", location).href.slice(0, -1) }];
SwaggerUIBundle({ spec: { ...spec, servers }, domNode: document.querySelector("div"), validatorUrl: null });
