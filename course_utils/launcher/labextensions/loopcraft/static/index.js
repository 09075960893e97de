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

  const plugin = {
    id: 'loopcraft:validate',
    autoStart: true,
    activate: app => void app.docRegistry.addWidgetExtension('Notebook', {createNew: signalCancelledSaves}),
  };
  (window._JUPYTERLAB ??= {}).loopcraft = {init() {}, get: async () => () => ({__esModule: true, default: plugin})};
})();
