# Any glibc image with Python 3.11 or later and venv will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.13.15
ENV UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1 \
    UV_NO_CACHE=1 UV_SYSTEM_CERTS=1
WORKDIR /src
# Dependencies first, so that a change to the source reuses their layer.
COPY pyproject.toml uv.lock ./
RUN /opt/uv/bin/uv sync --locked --no-default-groups --all-extras --no-install-project
COPY README.md ./
COPY services/context/gen services/context/gen
COPY services/context/app services/context/app
RUN /opt/uv/bin/uv sync --locked --no-default-groups --all-extras --no-editable

FROM ${BASE}
COPY --from=build /opt/venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH IBEX_CONTEXT_GRPC_ADDR=0.0.0.0:9092
USER 10001:10001
EXPOSE 9092
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s CMD ["ibex-context", "health"]
ENTRYPOINT ["ibex-context"]
CMD ["serve"]
