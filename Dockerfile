# Any Debian-like image with the Python of .python-version, or a later one, and its venv module will do.
ARG BASE_IMAGE=python:3.14-slim

FROM ${BASE_IMAGE} AS build
COPY . /source
RUN python3 -m venv /opt/tabq \
    && /opt/tabq/bin/pip install --no-cache-dir --only-binary :all: --constraint /source/constraints.txt /source \
    && /opt/tabq/bin/pip uninstall --yes pip setuptools
# Compiles the learning rules, for any processor, so that no container has to.
RUN NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/opt/tabq/compiled /opt/tabq/bin/python -c "from tabq_core.planning.rebuild import compile_planner; compile_planner()"

FROM ${BASE_IMAGE}
RUN useradd --uid 10001 --no-create-home tabq
COPY --from=build /opt/tabq /opt/tabq
# On this address the service starts only with TABQ_TOKEN or TABQ_NO_AUTH.
ENV PATH=/opt/tabq/bin:$PATH TABQ_HOST=0.0.0.0 TABQ_PORT=8700 NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=/dev/shm/tabq
# A number, so that an orchestrator can tell that it is not root.
USER 10001
EXPOSE 8700
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s \
    CMD no_proxy='*' python3 -c "import urllib.request; urllib.request.urlopen('http://127.0.0.1:$TABQ_PORT/healthz')"
# numba reads only a cache that it could write to, and /dev/shm is writable even in a read-only container.
ENTRYPOINT ["sh", "-c", "cp -r /opt/tabq/compiled/. \"$NUMBA_CACHE_DIR\"; exec \"$@\"", "sh"]
CMD ["tabq-server"]
