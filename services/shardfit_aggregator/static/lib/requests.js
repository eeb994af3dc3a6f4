// Ties requests to the page: what it loads and keeps up to date, and what the user starts.

import { getShared, setShared, useShared } from "./shared_state.js";
import { useEffect, useState } from "./view.js";

const POLL_MILLISECONDS = 1000;

export const never = () => false;

// Returns {data, error, reload}. `load` takes the last data. It runs each second until `isFinal(data)`, and after any
// failure that may pass. It starts afresh when `key` changes.
export function useLoaded(load, { key, isFinal = () => true } = {}) {
  const [loaded, setLoaded] = useState({ key });
  const [reloads, setReloads] = useState(0);
  useEffect(() => {
    let [data, timer, isWanted] = [loaded.key === key ? loaded.data : undefined, null, true];
    async function refresh() {
      let error;
      try {
        data = await load(data);
      } catch (caught) {
        error = caught;
      }
      if (!isWanted) return;
      setLoaded({ key, data, error });
      const isOver = error ? error.status < 500 : isFinal(data);
      if (!isOver) timer = setTimeout(refresh, POLL_MILLISECONDS);
    }
    refresh();
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [key, reloads]);
  return { ...(loaded.key === key && loaded), reload: () => setReloads((count) => count + 1) };
}

// Returns the state {isBusy, error, notes} of something that the user starts on this page, and a function that starts
// it. `work` may return {next, notes}, where `next` is the address of its result. A user who has moved on by then is
// told of the outcome, and stays where they are.
export function useTask(name) {
  const [page] = useState(location.hash);
  const key = `task ${page} ${name}`;
  const [task, setTask] = useShared(key, {});
  async function start(work, subject = name) {
    if (getShared(key)?.isBusy) return;
    setTask({ isBusy: true });
    try {
      const { next, notes } = (await work()) ?? {};
      setTask({ notes });
      if (next && location.hash === page) location.hash = next;
      else if (next) announce({ text: `${subject} is done.`, href: next });
    } catch (error) {
      setTask({ error });
      if (location.hash !== page) announce({ text: `${subject} failed: ${error.message}`, href: page, isError: true });
    }
  }
  return [task, start];
}

const announce = (notice) => setShared("notices", [...(getShared("notices") ?? []), notice]);
