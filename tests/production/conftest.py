import pytest
from engines import postgres_server, spark_session

postgres = pytest.fixture(postgres_server, scope="session", name="postgres")
spark = pytest.fixture(spark_session, scope="session", name="spark")
