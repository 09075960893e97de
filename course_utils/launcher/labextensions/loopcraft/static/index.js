// A prebuilt JupyterLab extension. It imports nothing, so it needs no build step.
(() => {
  // JupyterLab signals nothing when a save is cancelled in "File Changed", and Validate would wait for ever.
  function signalCancelledSaves(_panel, context) {
    const save = context.save.bind(context);
    context.save = (...options) =>
      save(...options).catch(error => {
        if (['ModalCancelError', 'ModalDuplicateError'].includes(error?.name)) context.saveState.emit('failed');
        throw error;
      });
  }

  // nbgrader shows a report only as a failure, and so turns the Assignment List's button red.
  function colourFinishedNotebooks() {
    const running = new Set();
    document.addEventListener('click', ({target}) => {
      if (target.matches?.('.item_status > button') && target.innerText == 'Validate') running.add(target);
    }, true);
    new MutationObserver(changes => {
      const added = changes.flatMap(change => [...change.addedNodes]);
      const report = added.map(node => node.querySelector?.('#validation-message')).find(Boolean);
      for (const button of report ? [...running].filter(button => !button.disabled) : []) {
        running.delete(button);
        if (report.querySelector('[data-finished]')) button.classList.replace('btn-danger', 'btn-success');
      }
    }).observe(document.body, {childList: true});
  }

  const plugin = {
    id: 'loopcraft:validate',
    autoStart: true,
    activate(app) {
      app.docRegistry.addWidgetExtension('Notebook', {createNew: signalCancelledSaves});
      colourFinishedNotebooks();
    },
  };
  (window._JUPYTERLAB ??= {}).loopcraft = {init() {}, get: async () => () => ({__esModule: true, default: plugin})};
})();
