// The copy buttons are hidden until this script runs, so the page reads the same without JavaScript.
for (const button of document.querySelectorAll("button.copy")) {
  let reset;
  button.hidden = false;
  button.onclick = async () => {
    const code = button.nextElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      getSelection().selectAllChildren(code);
      if (!document.execCommand("copy")) return;
    }
    button.textContent = "Copied";
    clearTimeout(reset);
    reset = setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}

// In a notebook's frame, a plain link to an anchor would load the notebook itself.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.onclick = (event) => {
    if (location.href !== "about:srcdoc") return;
    event.preventDefault();
    document.getElementById(link.hash.slice(1)).scrollIntoView();
  };
}

// Folded sections are opened for printing, as a reader cannot unfold them on paper.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
