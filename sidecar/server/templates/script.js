// Every page works without this script. It adds copy buttons, and refreshes `<div id data-refresh="SECONDS">`.
document.documentElement.classList.add("scripted");

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const source = target.previousElementSibling;
  target.dataset.copy ||= target.textContent;
  try {
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(source); // Plain HTTP has no clipboard.
    target.textContent = "Selected";
  }
  setTimeout(() => (target.textContent = target.dataset.copy), 1500);
});

// Replacing a part would lose what someone is typing, selecting or reading in it, or move a button from under them.
const isInUse = (part) =>
  part.querySelector("details[open], :is(input, select, textarea):focus, :focus-visible:not(a), form:hover") ||
  [...part.querySelectorAll("input, textarea")].some((field) => field.value !== field.defaultValue) ||
  (!getSelection().isCollapsed && part.contains(getSelection().anchorNode));

function replace(part, fresh) {
  if (!fresh || isInUse(part) || part.innerHTML === fresh.innerHTML) return;
  const link = part.querySelector("a:focus")?.href;
  const offsets = [...part.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  part.querySelectorAll(".scroll").forEach((each, index) => (each.scrollLeft = offsets[index] ?? 0));
  [...part.querySelectorAll("a")].find((each) => each.href === link)?.focus({ preventScroll: true });
}

async function refresh(parts) {
  const reply = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(10000) });
  if (reply.type === "opaqueredirect" || [403, 404].includes(reply.status)) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  // Without its head, whose style the content policy would judge again.
  const text = await reply.text();
  const page = new DOMParser().parseFromString(text.slice(text.indexOf("<main")), "text/html");
  document.getElementById("paused").hidden = ![...parts].some(isInUse);
  for (const part of parts) replace(part, page.getElementById(part.id));
}

(async () => {
  const parts = document.querySelectorAll("[data-refresh]");
  while (parts.length) {
    await new Promise((resume) => setTimeout(resume, parts[0].dataset.refresh * 1000));
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await refresh(parts).then(() => true, () => false);
  }
})();
