// What surrounds every page: the links, signing in and out, and news of work that ended on another page.

import { hasToken, signOut } from "./api.js";
import { Input, ignoreDoubleClick } from "./controls.js";
import { useShared } from "./shared_state.js";
import { html, useLayoutEffect, useRef, useState } from "./view.js";

// Each link is an address and its text.
export function Shell({ links, current, children }) {
  const [signIn] = useShared("sign-in");
  return html`
    <header>
      <strong>shardfit</strong>
      <nav aria-label="Sections">
        ${links.map(([href, text]) => html`<a href=${href} aria-current=${href === current ? "page" : undefined}>${text}</a>`)}
      </nav>
      ${hasToken() && html`<button type="button" onClick=${signOut}>Sign out</button>`}
    </header>
    <main onClickCapture=${ignoreDoubleClick}><${Notices} />${children}</main>
    ${signIn && html`<${SignIn} ...${signIn} />`}`;
}

function Notices() {
  const [notices, setNotices] = useShared("notices", []);
  const show = (notice) => {
    const dismiss = () => setNotices(notices.filter((other) => other !== notice));
    return html`
      <section class="notice">
        <span class=${notice.isError ? "failed" : ""}>${notice.text}</span>
        <a href=${notice.href} onClick=${dismiss}>${notice.isError ? "Go back to it" : "Open it"}</a>
        <button type="button" onClick=${dismiss}>Dismiss</button>
      </section>`;
  };
  return html`<div aria-live="polite">${notices.map(show)}</div>`;
}

function SignIn({ wasRefused, answer }) {
  const dialog = useRef();
  const [token, setToken] = useState("");
  const open = () => dialog.current?.showModal();
  useLayoutEffect(open, []);
  function submit(event) {
    event.preventDefault();
    answer(token.trim());
  }
  return html`
    <dialog ref=${dialog} aria-label="Sign in" onClose=${open}>
      <form onSubmit=${submit}>
        <p>This cluster needs its SHARDFIT_TOKEN.</p>
        <${Input} label="Token" type="password" required pattern="[ -~]+" autocomplete="current-password" value=${token} onChange=${setToken} />
        <p role="alert">${wasRefused && "That token was refused."}</p>
        <button type="submit">Sign in</button>
      </form>
    </dialog>`;
}
